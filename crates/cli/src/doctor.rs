//! `fanwire doctor`.

use clap::Args;

use crate::failure::{Failure, Outcome};
use crate::stop::Stop;

#[derive(Debug, Args)]
pub(crate) struct Doctor {}

impl Doctor {
    pub(crate) fn run(self, _stop: &'static Stop) -> Outcome {
        Err(Failure::Usage("not built yet".into()))
    }
}
