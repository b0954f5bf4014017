//! The flags that secure `tcp://` and `ipc://` with CURVE.

use fanwire::Options;

use crate::failure::{Failure, Outcome};
use crate::flags::Flags;
use crate::settings::{self, Where};

/// Applies the keys of a socket, or of one side of a proxy, whose endpoints are `place`.
pub(crate) fn apply<const GROUP: u8>(
    flags: &Flags<GROUP>,
    options: Options,
    place: &Where,
) -> Outcome<Options> {
    if !flags.is_empty() && place.endpoints().all(|endpoint| endpoint.is_multicast()) {
        return Err(Failure::Usage(
            "CURVE does not work on multicast; a group needs --key-file".into(),
        ));
    }
    let options = flags.apply(options)?;
    if let Some(path) = flags.path("curve-key") {
        settings::warn_if_readable(path);
    }
    Ok(options)
}
