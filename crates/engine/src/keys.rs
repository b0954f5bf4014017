//! Typed keys, and the tables that they index.
//!
//! A key is a small number that is used again once its entry has gone. Whatever must outlive an entry names
//! it by an identifier instead, such as a peer's `PeerId`.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use slab::Slab;

/// The key of an entry in a [`Table`].
pub(crate) trait Key: Copy {
    fn from_index(index: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! keys {
    ($($(#[$doc:meta])* $visibility:vis $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(u32);

        impl Key for $name {
            fn from_index(index: usize) -> Self {
                Self(index as u32)
            }

            fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

keys! {
    /// The key of a peer.
    pub PeerKey;
    /// The key of an endpoint that the socket has bound or connected to.
    pub EndpointKey;
    /// The key of an inbox.
    pub InboxKey;
    /// The key of a pipe.
    pub(crate) PipeKey;
}

/// What the driver's poller reports as ready. As a number, it leaves the highest values to the driver.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Token {
    /// A peer's link.
    Peer(PeerKey),
    /// An endpoint's listener.
    Endpoint(EndpointKey),
}

const ENDPOINT: u64 = 1 << 32;

impl Token {
    /// The token that this number stands for, unless it is one of the driver's own.
    pub fn from_number(number: u64) -> Option<Self> {
        match number / ENDPOINT {
            0 => Some(Self::Peer(PeerKey(number as u32))),
            1 => Some(Self::Endpoint(EndpointKey(number as u32))),
            _ => None,
        }
    }
}

impl From<Token> for u64 {
    fn from(token: Token) -> Self {
        match token {
            Token::Peer(PeerKey(index)) => index.into(),
            Token::Endpoint(EndpointKey(index)) => ENDPOINT + u64::from(index),
        }
    }
}

/// Values under keys that the table chooses.
#[derive(Debug)]
pub(crate) struct Table<K, V>(Slab<V>, PhantomData<K>);

impl<K: Key, V> Table<K, V> {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The key that the next value will get.
    pub(crate) fn next_key(&self) -> K {
        K::from_index(self.0.vacant_key())
    }

    pub(crate) fn insert(&mut self, value: V) -> K {
        K::from_index(self.0.insert(value))
    }

    pub(crate) fn remove(&mut self, key: K) -> V {
        self.0.remove(key.index())
    }

    pub(crate) fn get(&self, key: K) -> Option<&V> {
        self.0.get(key.index())
    }

    pub(crate) fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.0.get_mut(key.index())
    }

    /// Two different values at once.
    pub(crate) fn get_both(&mut self, first: K, second: K) -> Option<(&mut V, &mut V)> {
        self.0.get2_mut(first.index(), second.index())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        self.0.iter().map(|(index, value)| (K::from_index(index), value))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (K, &mut V)> {
        self.0.iter_mut().map(|(index, value)| (K::from_index(index), value))
    }

    /// All keys, starting at the index `first` and wrapping round.
    pub(crate) fn keys_from(&self, first: usize) -> impl Iterator<Item = K> + Clone {
        let indexes = (first..self.0.capacity()).chain(0..first);
        indexes.filter(|&index| self.0.contains(index)).map(K::from_index)
    }

    /// The keys of some values, as a list that stays valid while the values change.
    pub(crate) fn keys_where(&self, is_chosen: impl Fn(&V) -> bool) -> Vec<K> {
        self.iter().filter(|(_, value)| is_chosen(value)).map(|(key, _)| key).collect()
    }
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self(Slab::new(), PhantomData)
    }
}

impl<K: Key, V> Index<K> for Table<K, V> {
    type Output = V;

    #[inline]
    fn index(&self, key: K) -> &V {
        &self.0[key.index()]
    }
}

impl<K: Key, V> IndexMut<K> for Table<K, V> {
    #[inline]
    fn index_mut(&mut self, key: K) -> &mut V {
        &mut self.0[key.index()]
    }
}

/// Further values for the keys of some [`Table`]. A key that has been given none has the default.
#[derive(Debug)]
pub(crate) struct SideTable<K, V>(Vec<V>, PhantomData<K>);

impl<K: Key, V: Default> SideTable<K, V> {
    pub(crate) fn get(&self, key: K) -> Option<&V> {
        self.0.get(key.index())
    }

    #[inline]
    pub(crate) fn entry(&mut self, key: K) -> &mut V {
        if key.index() >= self.0.len() {
            self.0.resize_with(key.index() + 1, V::default);
        }
        &mut self.0[key.index()]
    }

    /// Returns a key's value, and leaves the default.
    pub(crate) fn take(&mut self, key: K) -> V {
        self.0.get_mut(key.index()).map(std::mem::take).unwrap_or_default()
    }
}

impl<K, V> Default for SideTable<K, V> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}
