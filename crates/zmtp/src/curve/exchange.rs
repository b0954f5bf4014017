//! The four commands that agree on a connection's keys: HELLO, WELCOME, INITIATE and READY. Each step
//! takes the data of one command, and returns the data of its answer.

use std::sync::Arc;

use super::traffic::Role;
use super::{
    CryptoBox, Decrypter, Encrypter, Entropy, Key, advance_nonce, public_key, short_nonce, traffic,
};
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
/// A cookie, a short nonce, and a box with a key and a vouch.
const SHORTEST_INITIATE: usize = COOKIE + 8 + 16 + 32 + VOUCH_LEN;

/// Divides the entropy into the transient secret key, a long nonce and a cookie.
fn split_entropy(entropy: &Entropy) -> (&Key, &[u8], &[u8]) {
    (&entropy.as_chunks().0[0], &entropy[32..48], &entropy[48..])
}

/// A client that has received WELCOME.
#[derive(Debug)]
pub(crate) struct Client(Arc<CryptoBox>);

impl Client {
    pub(crate) fn hello(entropy: &Entropy, server: &Key) -> Result<Vec<u8>, ProtocolError> {
        let (transient, ..) = split_entropy(entropy);
        let mut data = HELLO_HEAD.to_vec();
        data.extend(public_key(transient));
        CryptoBox::new(transient, server)?.seal(
            HELLO,
            &1_u64.to_be_bytes(),
            &[&SIGNATURE],
            &mut data,
        );
        Ok(data)
    }

    pub(crate) fn initiate(
        entropy: &Entropy,
        secret: &Key,
        server: &Key,
        welcome: &[u8],
        metadata: &[u8],
    ) -> Result<(Self, Vec<u8>), ProtocolError> {
        let (transient, nonce, _) = split_entropy(entropy);
        let mut welcome = welcome.to_vec();
        let inside = CryptoBox::new(transient, server)?
            .open(WELCOME, &mut welcome)
            .ok_or(Cryptographic("WELCOME"))?;
        let (theirs, cookie) = inside
            .split_first_chunk()
            .filter(|(_, cookie)| cookie.len() == COOKIE)
            .ok_or(Malformed("WELCOME"))?;
        let crypto_box = CryptoBox::new(transient, theirs)?;
        let mut vouch = Vec::new();
        let mut data = cookie.to_vec();
        CryptoBox::new(secret, theirs)?.seal(
            VOUCH,
            nonce,
            &[&public_key(transient), server],
            &mut vouch,
        );
        crypto_box.seal(
            INITIATE,
            &2_u64.to_be_bytes(),
            &[&public_key(secret), &vouch, metadata],
            &mut data,
        );
        Ok((Self(Arc::new(crypto_box)), data))
    }

    /// Returns the server's metadata.
    pub(crate) fn finish(
        self,
        ready: &[u8],
    ) -> Result<(Vec<u8>, (Encrypter, Decrypter)), ProtocolError> {
        let metadata =
            self.0.open(READY, &mut ready.to_vec()).ok_or(Cryptographic("READY"))?.to_vec();
        Ok((metadata, traffic::pair(self.0, Role::Client, 2, short_nonce(ready))))
    }
}

/// A server that has received HELLO.
///
/// The server keeps its transient key, as libzmq does, since the connection costs memory anyway. So its
/// cookie holds no state, and is just random bytes that the client must send back.
#[derive(Debug)]
pub(crate) struct Server {
    crypto_box: Arc<CryptoBox>,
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
        let (transient, nonce, cookie) = split_entropy(entropy);
        let crypto_box = CryptoBox::new(secret, theirs)?;
        let mut data = Vec::new();
        if *crypto_box.open(HELLO, &mut signed.to_vec()).ok_or(Cryptographic("HELLO"))? != SIGNATURE
        {
            return Err(Malformed("CURVE HELLO"));
        }
        crypto_box.seal(WELCOME, nonce, &[&public_key(transient), cookie], &mut data);
        Ok((
            Self {
                crypto_box: Arc::new(CryptoBox::new(transient, theirs)?),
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
        let (transient, _, cookie) = split_entropy(entropy);
        if initiate.len() < SHORTEST_INITIATE {
            return Err(Malformed("INITIATE"));
        }
        let mut rest = initiate.strip_prefix(cookie).ok_or(Cryptographic("cookie"))?.to_vec();
        advance_nonce(&mut self.nonce, &rest)?;
        let inside = self.crypto_box.open(INITIATE, &mut rest).ok_or(Cryptographic("INITIATE"))?;
        let (client, rest) = inside.split_first_chunk_mut().ok_or(Malformed("INITIATE"))?;
        let (vouch, metadata) =
            rest.split_at_mut_checked(VOUCH_LEN).ok_or(Malformed("INITIATE"))?;
        let vouched = CryptoBox::new(transient, client)?.open(VOUCH, vouch);
        if vouched.is_some_and(|keys| keys == [self.theirs, public_key(secret)].as_flattened()) {
            Ok((*client, metadata.to_vec()))
        } else {
            Err(Cryptographic("vouch"))
        }
    }

    pub(crate) fn finish(self, metadata: &[u8]) -> (Vec<u8>, (Encrypter, Decrypter)) {
        let mut data = Vec::new();
        self.crypto_box.seal(READY, &1_u64.to_be_bytes(), &[metadata], &mut data);
        (data, traffic::pair(self.crypto_box, Role::Server, 1, self.nonce))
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

    /// The points of low order: those on the curve, -1 on its twist, and a second encoding of zero.
    fn weak_keys() -> impl Iterator<Item = Key> {
        let near_prime = |low| {
            let mut key = [0xFF; 32];
            key[0] = low;
            key[31] = 0x7F;
            key
        };
        let on_curve = EIGHT_TORSION.map(|point| point.to_montgomery().0);
        on_curve.into_iter().chain([0xEC, 0xED].map(near_prime))
    }

    fn hello(key: &Key, crypto_box: &CryptoBox, signature: &[u8]) -> Result<Server, ProtocolError> {
        let mut data = [&HELLO_HEAD[..], key].concat();
        crypto_box.seal(HELLO, &1_u64.to_be_bytes(), &[signature], &mut data);
        Server::welcome(&SERVER, &SECRET, &data).map(|(server, _)| server)
    }

    fn honest() -> (Key, CryptoBox) {
        let transient = split_entropy(&CLIENT).0;
        (public_key(transient), CryptoBox::new(transient, &public_key(&SECRET)).unwrap())
    }

    /// What a server makes of a client that claims `key`, and vouches for it with `crypto_box`.
    fn claim(key: &Key, crypto_box: &CryptoBox, vouched: [Key; 2]) -> Result<Key, ProtocolError> {
        let (transient, signer) = honest();
        let mut server = hello(&transient, &signer, &SIGNATURE)?;
        let mut vouch = Vec::new();
        let mut data = split_entropy(&SERVER).2.to_vec();
        crypto_box.seal(VOUCH, &[9; 16], &[vouched.as_flattened()], &mut vouch);
        server.crypto_box.seal(INITIATE, &2_u64.to_be_bytes(), &[key, &vouch], &mut data);
        server.check(&SERVER, &SECRET, &data).map(|(key, _)| key)
    }

    #[test]
    fn a_key_of_low_order_is_refused_in_each_of_its_four_places() {
        let anyones = CryptoBox::from_shared_secret(&[0; 32]);
        let (transient, crypto_box) = honest();
        let server = public_key(&SECRET);
        for weak in weak_keys() {
            let mut welcome = Vec::new();
            crypto_box.seal(WELCOME, &[9; 16], &[&weak, &[9; COOKIE]], &mut welcome);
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
        let point = EdwardsPoint::mul_base_clamped(*split_entropy(&CLIENT).0);
        for torsion in EIGHT_TORSION {
            assert!(hello(&(point + torsion).to_montgomery().0, &honest().1, &SIGNATURE).is_ok());
        }
    }

    #[test]
    fn a_vouch_holds_for_one_key_one_connection_and_one_server() {
        let ours = public_key(&[3; 32]);
        let other = public_key(&[5; 32]);
        let transient = honest().0;
        let server = public_key(&SECRET);
        let crypto_box = CryptoBox::new(&[3; 32], &public_key(split_entropy(&SERVER).0)).unwrap();
        assert_eq!(claim(&ours, &crypto_box, [transient, server]), Ok(ours));
        for (key, vouched) in
            [(other, [transient, server]), (ours, [other, server]), (ours, [transient, other])]
        {
            assert_eq!(claim(&key, &crypto_box, vouched), Err(Cryptographic("vouch")));
        }
    }

    #[test]
    fn hello_signs_only_zeros() {
        let (key, crypto_box) = honest();
        assert_eq!(hello(&key, &crypto_box, &[1; 64]).err(), Some(Malformed("CURVE HELLO")));
    }
}
