//! `fanwire keygen`.

use std::path::PathBuf;

use clap::Args;
use fanwire::{KeyError, KeyPair, SharedKey};

use crate::failure::{Failure, Outcome};
use crate::settings;

#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  fanwire keygen group.key            for --key-file\n  fanwire keygen --curve server.key   for --curve-key; server.key.pub is for its peers"
)]
pub(crate) struct Keygen {
    /// The file to create. One that exists is never replaced
    file: PathBuf,
    /// Make a CURVE pair for tcp and ipc, and put its public key in FILE.pub too
    #[arg(long)]
    curve: bool,
    /// Instead of a new pair, write what a plain subscriber needs for the cluster with this key: its pair
    /// to FILE, and the nodes' public key to FILE.server
    #[arg(long, value_name = "KEY_FILE", requires = "curve")]
    from: Option<PathBuf>,
}

impl Keygen {
    pub(crate) fn run(self) -> Outcome {
        let written = match &self.from {
            Some(cluster) => self.write_cluster_client(&settings::shared_key(cluster)?),
            None if self.curve => self.write_pair(),
            None => self.write_shared(),
        };
        written.map_err(|error| Failure::Runtime(error.to_string()))
    }

    fn write_cluster_client(&self, key: &SharedKey) -> Result<(), KeyError> {
        let (pair, server) = key.cluster_client();
        let public = pair.save_with(&self.file, server, "server")?;
        inform!("wrote {:?} for --curve-key, and {public:?} for --curve-server-key", self.file);
        Ok(())
    }

    fn write_shared(&self) -> Result<(), KeyError> {
        SharedKey::generate()?.save(&self.file)?;
        notice!(
            "wrote {:?}; copy it to each member of the group or cluster, for --key-file",
            self.file
        );
        Ok(())
    }

    fn write_pair(&self) -> Result<(), KeyError> {
        let pair = KeyPair::generate()?;
        let public = pair.save_with(&self.file, pair.public(), "pub")?;
        inform!("wrote {:?} for --curve-key, and {public:?} for its peers", self.file);
        Ok(())
    }
}
