//! Topic names on their way to the program. Most are short, and a short name is stored inline so
//! that copying it takes three instructions.

use std::ops::Deref;

use arrayvec::ArrayString;

pub(super) type ShortName = ArrayString<20>;

/// A topic's name, as a block or a message holds it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Name<'a> {
    Short(&'a ShortName),
    Long(&'a str),
}

/// A topic's name, as a stream holds it for all its messages.
#[derive(Debug)]
pub(crate) enum OwnedName {
    Short(ShortName),
    Long(Box<str>),
}

impl<'a> Name<'a> {
    #[inline]
    pub(crate) fn as_str(self) -> &'a str {
        match self {
            Self::Short(name) => name,
            Self::Long(name) => name,
        }
    }
}

impl OwnedName {
    #[inline]
    pub(crate) fn as_name(&self) -> Name<'_> {
        match self {
            Self::Short(name) => Name::Short(name),
            Self::Long(name) => Name::Long(name),
        }
    }
}

impl From<&str> for OwnedName {
    fn from(name: &str) -> Self {
        ShortName::from(name).map_or_else(|_| Self::Long(name.into()), Self::Short)
    }
}

impl Deref for OwnedName {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_name().as_str()
    }
}
