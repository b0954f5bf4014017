//! What can be sent.

use std::iter;
use std::sync::Arc;

use bytes::Bytes;
use fanwire_sys::lending::Lender;
use fanwire_zmtp::frame;

/// One part of a message: a reference to anything that is bytes, such as `&[u8]` or `&str`, or an
/// owned `Vec<u8>`, `String`, byte array or [`Bytes`].
///
/// A large owned part is queued and written without a copy. Subscribers on the same host read it in place if it is
/// the last part, and if it is a frozen loan it is not even copied for them.
pub trait Part: sealed::Part {}

/// A message to send: one [`Part`], a tuple of two to four, a [`Multipart`], or a received message.
pub trait Payload: sealed::Parts {}

/// A message of any number of parts, given as a slice, an array or a vector.
#[derive(Debug, Clone, Copy)]
pub struct Multipart<T>(pub T);

/// The methods behind the public traits. Programs cannot name them, and so cannot implement those.
#[allow(missing_docs)]
pub mod sealed {
    use super::{Arc, Bytes, Lender};

    pub trait Part {
        fn bytes(&self) -> &[u8];
        fn into_bytes(self, lender: &Arc<Lender>) -> Bytes;
    }

    pub trait Parts: Sized {
        fn slices(&self) -> impl Iterator<Item = &[u8]>;

        fn into_buffers(self, lender: &Arc<Lender>) -> Vec<Bytes> {
            self.slices().map(|part| lender.share(part)).collect()
        }
    }
}

impl<T: sealed::Part> Part for T {}
impl<T: sealed::Parts> Payload for T {}

impl<T: AsRef<[u8]> + ?Sized> sealed::Part for &T {
    #[inline]
    fn bytes(&self) -> &[u8] {
        (*self).as_ref()
    }

    fn into_bytes(self, lender: &Arc<Lender>) -> Bytes {
        lender.share(self.as_ref())
    }
}

impl<const N: usize> sealed::Part for [u8; N] {
    #[inline]
    fn bytes(&self) -> &[u8] {
        self
    }

    fn into_bytes(self, lender: &Arc<Lender>) -> Bytes {
        lender.share(&self)
    }
}

macro_rules! owned_parts {
    ($($owner:ty => $convert:expr),*) => {$(
        impl sealed::Part for $owner {
            #[inline]
            fn bytes(&self) -> &[u8] {
                self.as_ref()
            }

            fn into_bytes(self, _: &Arc<Lender>) -> Bytes {
                Bytes::from($convert(self))
            }
        }
    )*};
}

// Spare capacity is given back, or a queue would pin more than it counts.
owned_parts!(Vec<u8> => Vec::into_boxed_slice, String => |text: String| text.into_bytes().into_boxed_slice(), Bytes => Bytes::from);

impl<P: sealed::Part> sealed::Parts for P {
    #[inline]
    fn slices(&self) -> impl Iterator<Item = &[u8]> {
        iter::once(self.bytes())
    }

    fn into_buffers(self, lender: &Arc<Lender>) -> Vec<Bytes> {
        vec![self.into_bytes(lender)]
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: sealed::Part),*> sealed::Parts for ($($part,)*) {
            #[inline]
            fn slices(&self) -> impl Iterator<Item = &[u8]> {
                [$(self.$index.bytes()),*].into_iter()
            }

            fn into_buffers(self, lender: &Arc<Lender>) -> Vec<Bytes> {
                vec![$(self.$index.into_bytes(lender)),*]
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty $(=> $owned:ident)?;)*) => {$(
        impl<P: sealed::Part, $($generics)*> sealed::Parts for Multipart<$list> {
            #[inline]
            fn slices(&self) -> impl Iterator<Item = &[u8]> {
                self.0.iter().map(P::bytes)
            }

            $(fn $owned(self, lender: &Arc<Lender>) -> Vec<Bytes> {
                self.0.into_iter().map(|part| part.into_bytes(lender)).collect()
            })?
        }
    )*};
}

lists! {
    [] &[P];
    [] &Vec<P>;
    [const N: usize] &[P; N];
    [] Vec<P> => into_buffers;
    [const N: usize] [P; N] => into_buffers;
}

/// The measurements of a message to send.
#[derive(Debug, Clone, Copy, Default)]
pub struct Size {
    /// The number of parts.
    pub parts: usize,
    /// The sum of the parts' lengths.
    pub bytes: usize,
    /// The length as ZMTP frames.
    pub framed: usize,
}

impl Size {
    /// Measures a message.
    #[inline]
    pub fn of(message: &impl sealed::Parts) -> Self {
        message.slices().fold(Self::default(), |size, part| Self {
            parts: size.parts + 1,
            bytes: size.bytes + part.len(),
            framed: size.framed + frame::encoded_len(part.len()),
        })
    }

    /// Fills `out`, which has [`Self::framed`] bytes, with the message that was measured.
    #[inline]
    pub fn frame(self, message: &impl sealed::Parts, mut out: &mut [u8]) {
        for (index, part) in message.slices().enumerate() {
            out = frame::write(out, index + 1 < self.parts, part);
        }
    }
}

/// A message that has been measured, on its way to one peer.
#[derive(Debug)]
pub struct Measured<M> {
    /// The message.
    pub parts: M,
    /// Its measurements.
    pub size: Size,
    /// Whether a queue is to keep the message's own buffers, rather than a copy.
    pub is_shared: bool,
}
