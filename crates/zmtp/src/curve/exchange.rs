//! The four commands that agree on a connection's keys. Each step takes a command's data, and
//! returns that of the answer.

use std::sync::Arc;

use super::{Boxes, Decrypter, Encrypter, Entropy, Key, follow, public_key, short_nonce, traffic};
use crate::ProtocolError::{self, Cryptographic, Malformed};

const HELLO: &[u8] = b"CurveZMQHELLO---";
const WELCOME: &[u8] = b"WELCOME-";
const INITIATE: &[u8] = b"CurveZMQINITIATE";
const VOUCH: &[u8] = b"VOUCH---";
const READY: &[u8] = b"CurveZMQREADY---";

/// The version, and the padding that makes HELLO longer than WELCOME.
const HELLO_HEAD: [u8; 74] = {
    let mut head = [0; _];
    head[0] = 1;
    head
};
const SIGNATURE: [u8; 64] = [0; _];
const HELLO_LEN: usize = 194;
const COOKIE: usize = 96;
const VOUCH_LEN: usize = 96;

/// The transient secret key, a long nonce, and a cookie.
fn split(entropy: &Entropy) -> (&Key, &[u8], &[u8]) {
    (&entropy.as_chunks().0[0], &entropy[32..48], &entropy[48..])
}

/// A client, once it has been welcomed.
#[derive(Debug)]
pub(crate) struct Client(Arc<Boxes>);

impl Client {
    pub(crate) fn hello(entropy: &Entropy, server: &Key) -> Result<Vec<u8>, ProtocolError> {
        let ((transient, ..), mut data) = (split(entropy), HELLO_HEAD.to_vec());
        data.extend(public_key(transient));
        Boxes::new(transient, server)?.close(HELLO, &1_u64.to_be_bytes(), &[&SIGNATURE], &mut data);
        Ok(data)
    }

    pub(crate) fn initiate(
        entropy: &Entropy,
        secret: &Key,
        server: &Key,
        welcome: &[u8],
        metadata: &[u8],
    ) -> Result<(Self, Vec<u8>), ProtocolError> {
        let ((transient, nonce, _), mut welcome) = (split(entropy), welcome.to_vec());
        let inside = Boxes::new(transient, server)?
            .open(WELCOME, &mut welcome)
            .ok_or(Cryptographic("WELCOME"))?;
        let (theirs, cookie) = inside
            .split_first_chunk()
            .filter(|(_, cookie)| cookie.len() == COOKIE)
            .ok_or(Malformed("WELCOME"))?;
        let (boxes, mut vouch, mut data) =
            (Boxes::new(transient, theirs)?, Vec::new(), cookie.to_vec());
        Boxes::new(secret, theirs)?.close(
            VOUCH,
            nonce,
            &[&public_key(transient), server],
            &mut vouch,
        );
        boxes.close(
            INITIATE,
            &2_u64.to_be_bytes(),
            &[&public_key(secret), &vouch, metadata],
            &mut data,
        );
        Ok((Self(Arc::new(boxes)), data))
    }

    /// Returns the server's metadata.
    pub(crate) fn finish(
        self,
        ready: &[u8],
    ) -> Result<(Vec<u8>, (Encrypter, Decrypter)), ProtocolError> {
        let metadata =
            self.0.open(READY, &mut ready.to_vec()).ok_or(Cryptographic("READY"))?.to_vec();
        Ok((metadata, traffic::pair(self.0, false, 2, short_nonce(ready))))
    }
}

/// A server, once it has heard HELLO.
///
/// It keeps its transient key, as libzmq does, since the connection costs memory anyway. So its
/// cookie holds nothing, and is just random bytes that have to come back.
#[derive(Debug)]
pub(crate) struct Server {
    boxes: Arc<Boxes>,
    theirs: Key,
    nonce: u64,
}

impl Server {
    pub(crate) fn welcome(
        entropy: &Entropy,
        secret: &Key,
        hello: &[u8],
    ) -> Result<(Self, Vec<u8>), ProtocolError> {
        let (theirs, signed) = hello
            .strip_prefix(&HELLO_HEAD)
            .filter(|_| hello.len() == HELLO_LEN)
            .and_then(<[u8]>::split_first_chunk)
            .ok_or(Malformed("CURVE HELLO"))?;
        let ((transient, nonce, cookie), boxes, mut data) =
            (split(entropy), Boxes::new(secret, theirs)?, Vec::new());
        if *boxes.open(HELLO, &mut signed.to_vec()).ok_or(Cryptographic("HELLO"))? != SIGNATURE {
            return Err(Malformed("CURVE HELLO"));
        }
        boxes.close(WELCOME, nonce, &[&public_key(transient), cookie], &mut data);
        Ok((
            Self {
                boxes: Arc::new(Boxes::new(transient, theirs)?),
                theirs: *theirs,
                nonce: short_nonce(signed),
            },
            data,
        ))
    }

    /// Returns the client's permanent key, which it has proved to hold, and its metadata.
    pub(crate) fn check(
        &mut self,
        entropy: &Entropy,
        secret: &Key,
        initiate: &[u8],
    ) -> Result<(Key, Vec<u8>), ProtocolError> {
        let (transient, _, cookie) = split(entropy);
        let mut rest = initiate.strip_prefix(cookie).ok_or(Cryptographic("cookie"))?.to_vec();
        follow(&mut self.nonce, &rest)?;
        let inside = self.boxes.open(INITIATE, &mut rest).ok_or(Cryptographic("INITIATE"))?;
        let (client, rest) = inside.split_first_chunk_mut().ok_or(Malformed("INITIATE"))?;
        let (vouch, metadata) =
            rest.split_at_mut_checked(VOUCH_LEN).ok_or(Malformed("INITIATE"))?;
        let vouched = Boxes::new(transient, client)?.open(VOUCH, vouch);
        match vouched.is_some_and(|keys| keys == [self.theirs, public_key(secret)].as_flattened()) {
            true => Ok((*client, metadata.to_vec())),
            false => Err(Cryptographic("vouch")),
        }
    }

    pub(crate) fn finish(self, metadata: &[u8]) -> (Vec<u8>, (Encrypter, Decrypter)) {
        let mut data = Vec::new();
        self.boxes.close(READY, &1_u64.to_be_bytes(), &[metadata], &mut data);
        (data, traffic::pair(self.boxes, true, 1, self.nonce))
    }
}

#[cfg(test)]
mod tests {
    use curve25519_dalek::EdwardsPoint;
    use curve25519_dalek::constants::EIGHT_TORSION;

    use super::*;

    const CLIENT: Entropy = [1; _];
    const SERVER: Entropy = [2; _];
    const SECRET: Key = [4; _];

    /// Those on the curve, -1 on its twist, and a second spelling of zero.
    fn weak_keys() -> impl Iterator<Item = Key> {
        let near_prime = |low| {
            let mut key = [0xFF; 32];
            (key[0], key[31]) = (low, 0x7F);
            key
        };
        let on_curve = EIGHT_TORSION.map(|point| point.to_montgomery().0);
        on_curve.into_iter().chain([0xEC, 0xED].map(near_prime))
    }

    fn hello(key: &Key, boxes: &Boxes, signature: &[u8]) -> Result<Server, ProtocolError> {
        let mut data = [&HELLO_HEAD[..], key].concat();
        boxes.close(HELLO, &1_u64.to_be_bytes(), &[signature], &mut data);
        Server::welcome(&SERVER, &SECRET, &data).map(|(server, _)| server)
    }

    fn honest() -> (Key, Boxes) {
        let transient = split(&CLIENT).0;
        (public_key(transient), Boxes::new(transient, &public_key(&SECRET)).unwrap())
    }

    /// What a server makes of a client that claims `key`, and vouches for it with `boxes`.
    fn claim(key: &Key, boxes: &Boxes, vouched: [Key; 2]) -> Result<Key, ProtocolError> {
        let (transient, signer) = honest();
        let mut server = hello(&transient, &signer, &SIGNATURE)?;
        let (mut vouch, mut data) = (Vec::new(), split(&SERVER).2.to_vec());
        boxes.close(VOUCH, &[9; 16], &[vouched.as_flattened()], &mut vouch);
        server.boxes.close(INITIATE, &2_u64.to_be_bytes(), &[key, &vouch], &mut data);
        server.check(&SERVER, &SECRET, &data).map(|(key, _)| key)
    }

    #[test]
    fn a_key_of_low_order_is_refused_in_each_of_its_four_places() {
        let (anyones, (transient, boxes)) = (Boxes::of(&[0; 32]), honest());
        let server = public_key(&SECRET);
        for weak in weak_keys() {
            let mut welcome = Vec::new();
            boxes.close(WELCOME, &[9; 16], &[&weak, &[9; COOKIE]], &mut welcome);
            let errors = [
                Client::hello(&CLIENT, &weak).err(),
                hello(&weak, &anyones, &SIGNATURE).err(),
                Client::initiate(&CLIENT, &[3; 32], &server, &welcome, &[]).err(),
                claim(&weak, &anyones, [transient, server]).err(),
            ];
            assert_eq!(errors, [const { Some(ProtocolError::WeakKey) }; 4], "{weak:?}");
        }
    }

    #[test]
    fn a_part_of_low_order_tells_nothing_about_the_servers_secret() {
        let point = EdwardsPoint::mul_base_clamped(*split(&CLIENT).0);
        for torsion in EIGHT_TORSION {
            assert!(hello(&(point + torsion).to_montgomery().0, &honest().1, &SIGNATURE).is_ok());
        }
    }

    #[test]
    fn a_vouch_holds_for_one_key_one_connection_and_one_server() {
        let (ours, other) = (public_key(&[3; 32]), public_key(&[5; 32]));
        let (transient, server) = (honest().0, public_key(&SECRET));
        let boxes = Boxes::new(&[3; 32], &public_key(split(&SERVER).0)).unwrap();
        assert_eq!(claim(&ours, &boxes, [transient, server]), Ok(ours));
        for (key, vouched) in
            [(other, [transient, server]), (ours, [other, server]), (ours, [transient, other])]
        {
            assert_eq!(claim(&key, &boxes, vouched), Err(Cryptographic("vouch")));
        }
    }

    #[test]
    fn hello_signs_only_zeros() {
        let (key, boxes) = honest();
        assert_eq!(hello(&key, &boxes, &[1; 64]).err(), Some(Malformed("CURVE HELLO")));
    }
}
