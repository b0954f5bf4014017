//! Encryption: each whole PGM packet travels inside one that libzmq drops.
//!
//! Every sender, source or member, draws a salt when it starts. The salt makes its key its own, so a
//! counter from zero is a safe nonce, across restarts too. Repairs are sealed anew, with new counters.

mod cipher;
mod replay;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::packet::extension::SEALED;
use crate::packet::{Body, EXTENSION, Extension, HEADER, Packet, PacketError, VERSION, checksum};
pub(crate) use cipher::Salt;
use cipher::{Cipher, GroupKey, TAG};
use replay::ReplayWindow;

/// The first half of the salt stands where other packets have their source port and GSI.
const SALT: [Range<usize>; 3] = [0..2, 8..14, 24..32];
const CLOCK: Range<usize> = 18..24;
const COUNTER: Range<usize> = 32..40;
const ENVELOPE: usize = 40;
/// The bytes that sealing adds to a packet.
pub(crate) const OVERHEAD: usize = ENVELOPE + TAG;

/// A sender is forgotten after `MEMORY` of silence, or after `FULL_TABLE_MEMORY` if the table is full.
const MEMORY: Duration = Duration::from_secs(60);
const FULL_TABLE_MEMORY: Duration = Duration::from_secs(2);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// What a source or receiver needs to join an encrypted group.
#[derive(Clone, Copy)]
#[expect(missing_debug_implementations, reason = "it holds the key")]
pub struct Secret {
    /// The group's shared key.
    pub key: [u8; 32],
    /// Bytes from a secure random generator, never used before.
    pub salt: [u8; 16],
}

/// Seals what one socket sends, and opens what it receives. `T` is the caller's note on each sender.
#[derive(Debug)]
pub(crate) struct Seal<T> {
    /// The first key seals, and all open.
    keys: Vec<GroupKey>,
    group: SocketAddr,
    salt: Salt,
    cipher: Cipher,
    counter: u64,
    started: Instant,
    senders: BTreeMap<Salt, Box<Sender<T>>>,
    max_senders: usize,
    swept: Instant,
    /// The time since which no sender has been forgotten. A packet from before then may have been seen
    /// already.
    pub(crate) remembers_since: Instant,
}

#[derive(Debug)]
struct Sender<T> {
    /// This is `None` after the keys have changed, because its key may have been withdrawn.
    cipher: Option<Cipher>,
    window: ReplayWindow,
    heard: Instant,
    note: T,
}

/// An authentic packet that has not been seen before.
pub(crate) struct Opened<'a, T> {
    pub(crate) salt: Salt,
    /// How long its sender had been running.
    pub(crate) clock: Duration,
    counter: u64,
    sender: &'a mut Sender<T>,
}

impl<T> Opened<'_, T> {
    pub(crate) fn note(&mut self) -> &mut T {
        &mut self.sender.note
    }

    /// Refuses from now on all that the sender sent before this packet.
    pub(crate) fn refuse_older(&mut self) {
        self.sender.window.refuse_before(self.counter);
    }
}

impl<T: Default> Seal<T> {
    pub(crate) fn new(secret: Secret, group: SocketAddr, max_senders: usize, now: Instant) -> Self {
        let key = GroupKey::new(&secret.key, group);
        Self {
            cipher: key.derive(&secret.salt, 0),
            keys: vec![key],
            group,
            salt: secret.salt,
            counter: 0,
            started: now,
            senders: BTreeMap::new(),
            max_senders,
            swept: now,
            remembers_since: now,
        }
    }

    /// Replaces the keys, of which there must be at least one. The counter goes on, so no nonce is used twice.
    pub(crate) fn set_keys<'a>(&mut self, keys: impl Iterator<Item = &'a [u8; 32]>) {
        self.keys = keys.map(|key| GroupKey::new(key, self.group)).collect();
        self.cipher = self.keys[0].derive(&self.salt, self.counter);
        self.senders.values_mut().for_each(|sender| sender.cipher = None);
    }

    /// Appends `packet`, sealed.
    pub(crate) fn close(&mut self, packet: &[u8], now: Instant, out: &mut Vec<u8>) {
        let counter = self.counter;
        self.counter += 1;
        if !self.cipher.covers(counter) {
            self.cipher = self.keys[0].derive(&self.salt, counter);
        }
        let mut envelope = [0; ENVELOPE];
        for (at, byte) in SALT.into_iter().flatten().zip(self.salt) {
            envelope[at] = byte;
        }
        envelope[2..4].copy_from_slice(&self.group.port().to_be_bytes());
        envelope[4] = EXTENSION;
        let len = (OVERHEAD - HEADER + packet.len()) as u16;
        envelope[14..HEADER].copy_from_slice(&len.to_be_bytes());
        envelope[HEADER..CLOCK.start].copy_from_slice(&[VERSION, SEALED]);
        let clock = now.saturating_duration_since(self.started).as_millis() as u64;
        envelope[CLOCK].copy_from_slice(&clock.to_be_bytes()[2..]);
        envelope[COUNTER].copy_from_slice(&counter.to_be_bytes());

        let start = out.len();
        out.extend_from_slice(&envelope);
        out.extend_from_slice(packet);
        let tag = self.cipher.encrypt(counter, &envelope, &mut out[start + ENVELOPE..]);
        out.extend_from_slice(tag.as_ref());
        checksum::fill(&mut out[start..]);
    }

    /// Decrypts `datagram` into `plain`. Returns `None` if it is not meant for us.
    pub(crate) fn open(
        &mut self,
        datagram: &[u8],
        now: Instant,
        plain: &mut Vec<u8>,
    ) -> Result<Option<Opened<'_, T>>, PacketError> {
        match Packet::parse(datagram)?.filter(|packet| packet.port == self.group.port()) {
            Some(Packet { body: Body::Extension(Extension::Sealed), .. }) => {}
            Some(_) => return Err(PacketError::NotEncrypted),
            None => return Ok(None),
        }
        let (envelope, rest) = datagram.split_first_chunk().ok_or(PacketError::Length)?;
        let (text, tag) = rest.split_last_chunk().ok_or(PacketError::Length)?;
        let (mut envelope, mut salt): ([u8; ENVELOPE], Salt) = (*envelope, Salt::default());
        envelope[checksum::FIELD].fill(0);
        for (at, byte) in SALT.into_iter().flatten().zip(&mut salt) {
            *byte = envelope[at];
        }
        if salt == self.salt {
            return Ok(None);
        }
        let [clock, counter] = [CLOCK, COUNTER]
            .map(|field| envelope[field].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)));

        let mut opens = |cipher: &Cipher| {
            plain.clear();
            plain.extend_from_slice(text);
            cipher.decrypt(counter, &envelope, plain, tag)
        };
        // Only an authentic packet may cost memory, or change a sender's key.
        let known = self.senders.get(&salt).and_then(|sender| sender.cipher.as_ref());
        if !known.is_some_and(|cipher| cipher.covers(counter) && opens(cipher)) {
            let cipher = self.keys.iter().map(|key| key.derive(&salt, counter)).find(opens);
            self.remember(salt, cipher.ok_or(PacketError::WrongKey)?, now)?;
        }
        let Some(sender) = self.senders.get_mut(&salt) else { return Ok(None) };
        if !sender.window.admit(counter) {
            return Err(PacketError::Replayed);
        }
        sender.heard = now;
        Ok(Some(Opened { salt, clock: Duration::from_millis(clock), counter, sender }))
    }

    fn remember(&mut self, salt: Salt, cipher: Cipher, now: Instant) -> Result<(), PacketError> {
        if let Some(sender) = self.senders.get_mut(&salt) {
            sender.cipher = Some(cipher);
            return Ok(());
        }
        if now >= self.swept + SWEEP_INTERVAL {
            let count = self.senders.len();
            let memory = if count < self.max_senders { MEMORY } else { FULL_TABLE_MEMORY };
            self.senders.retain(|_, sender| now < sender.heard + memory);
            self.swept = now;
            if self.senders.len() < count {
                self.remembers_since = self.remembers_since.max(now - memory);
            }
        }
        if self.senders.len() >= self.max_senders {
            return Err(PacketError::TooManySources);
        }
        let sender = Sender {
            cipher: Some(cipher),
            window: ReplayWindow::default(),
            heard: now,
            note: T::default(),
        };
        self.senders.insert(salt, Box::new(sender));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packet::golden::hex;

    const GROUP: &str = "239.1.1.1:5555";

    fn seal(key: u8, salt: u8, group: &str) -> Seal<()> {
        Seal::new(
            Secret { key: [key; 32], salt: [salt; 16] },
            group.parse().unwrap(),
            4,
            Instant::now(),
        )
    }

    fn close(seal: &mut Seal<()>) -> Vec<u8> {
        let mut sealed = Vec::new();
        seal.close(b"secret", seal.started + Duration::from_millis(7), &mut sealed);
        sealed
    }

    fn open(seal: &mut Seal<()>, datagram: &[u8]) -> Result<Option<Vec<u8>>, PacketError> {
        let mut plain = Vec::new();
        Ok(seal.open(datagram, Instant::now(), &mut plain)?.map(|_| plain))
    }

    /// The bytes are from Python's `cryptography`.
    #[test]
    fn version_1_byte_for_byte() {
        let secret = Secret { key: [1; 32], salt: std::array::from_fn(|at| at as u8) };
        let mut source = Seal::new(secret, GROUP.parse().unwrap(), 4, Instant::now());
        source.counter = (1 << 28) + 2;
        let expected = "0001 15b3 0e 00 321a 020304050607 002e 01 00 000000000007 08090a0b0c0d0e0f
            0000000010000002 7f54901fb2c7 8b30fe77f6f9d60b59bfe020af9e5e52";
        assert_eq!(close(&mut source), hex(expected));
    }

    #[test]
    fn a_packet_opens_once_with_its_key_in_its_group() {
        let sealed = close(&mut seal(1, 1, GROUP));
        let mut member = seal(1, 2, GROUP);
        assert_eq!(open(&mut member, &sealed), Ok(Some(b"secret".to_vec())));
        assert_eq!(open(&mut member, &sealed), Err(PacketError::Replayed));
        assert_eq!(open(&mut seal(2, 2, GROUP), &sealed), Err(PacketError::WrongKey));
        assert_eq!(open(&mut seal(1, 2, "239.1.1.2:5555"), &sealed), Err(PacketError::WrongKey));
    }

    #[test]
    fn no_altered_packet_opens() {
        let sealed = close(&mut seal(1, 1, GROUP));
        for at in (0..sealed.len()).filter(|at| !checksum::FIELD.contains(at)) {
            let mut altered = sealed.clone();
            let mut member = seal(1, 2, GROUP);
            altered[at] ^= 1;
            checksum::fill(&mut altered);
            assert!(!matches!(open(&mut member, &altered), Ok(Some(_))), "byte {at}");
            assert!(member.senders.is_empty());
        }
    }

    #[test]
    fn the_key_changes_with_the_salt_and_as_the_counter_grows() {
        let mut source = seal(1, 1, GROUP);
        let mut member = seal(1, 2, GROUP);
        assert_ne!(close(&mut source)[ENVELOPE..], close(&mut seal(1, 3, GROUP))[ENVELOPE..]);
        source.counter = (1 << 28) - 1;
        let [before, after] = [(); 2].map(|()| close(&mut source));
        assert!(!source.cipher.covers(0));
        assert!(
            [after, before].iter().all(|sealed| matches!(open(&mut member, sealed), Ok(Some(_))))
        );
    }

    #[test]
    fn a_sender_can_change_to_any_accepted_key_and_a_withdrawn_one_opens_nothing() {
        let (mut source, mut member) = (seal(1, 1, GROUP), seal(1, 2, GROUP));
        member.set_keys([&[1; 32], &[2; 32]].into_iter());
        for key in [1, 2, 1] {
            source.set_keys([&[key; 32]].into_iter());
            assert_eq!(open(&mut member, &close(&mut source)), Ok(Some(b"secret".to_vec())));
        }
        member.set_keys([&[2; 32]].into_iter());
        assert_eq!(open(&mut member, &close(&mut source)), Err(PacketError::WrongKey));
    }

    #[test]
    fn senders_are_bounded() {
        let mut member = seal(1, 0, GROUP);
        let opened =
            (1..9).filter(|&salt| open(&mut member, &close(&mut seal(1, salt, GROUP))).is_ok());
        assert_eq!(opened.count(), 4);
    }
}
