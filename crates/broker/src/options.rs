//! The settings of a broker. A wrong value fails where it is set.

use std::sync::LazyLock;
use std::time::Duration;

use fanwire_core::limits::within;
use fanwire_node::config::{Configurable, OptionSpec, Setter};
use fanwire_socket::inner::{in_cluster, tune};
use fanwire_socket::{Error, OptionError, Options, SharedKey};

use crate::switch::Limits;

const MIB: usize = 1 << 20;
/// More than a node's record, and than a share has besides its largest value.
const LARGEST_HEAD: usize = 8 * MIB;

/// The settings of a broker.
#[derive(Debug, Clone)]
#[must_use]
pub struct BrokerOptions {
    pub(crate) limits: Limits,
    liveness: Duration,
    pub(crate) io_threads: usize,
    dscp: Option<u32>,
    key: Option<SharedKey>,
    /// The options of the socket that the broker does not set itself.
    socket: Options,
}

impl Default for BrokerOptions {
    fn default() -> Self {
        let limits = Limits { queue: 16 * MIB, largest: 64 * MIB, kept: 256 * MIB };
        Self {
            limits,
            liveness: Duration::from_secs(4),
            io_threads: 1,
            dscp: None,
            key: None,
            socket: Options::new(),
        }
    }
}

impl BrokerOptions {
    /// Limits what may wait for one client, and the size of one client's last values. Default: 16
    /// MiB.
    pub fn queue_bytes(mut self, bytes: usize) -> Result<Self, OptionError> {
        self.limits.queue = within("the queue size in bytes", bytes, MIB / 16..=1 << 36)?;
        Ok(self)
    }

    /// Limits the size of a value. A subscriber gets a gap in the place of a larger one. Default:
    /// 64 MiB.
    pub fn max_message_bytes(mut self, bytes: usize) -> Result<Self, OptionError> {
        self.limits.largest = within("the largest message in bytes", bytes, MIB / 4..=1 << 30)?;
        Ok(self)
    }

    /// Limits the size of all last values together. Default: 256 MiB.
    pub fn keep_bytes(mut self, bytes: usize) -> Result<Self, OptionError> {
        self.limits.kept = within("the size of the last values in bytes", bytes, 0..=1 << 40)?;
        Ok(self)
    }

    /// Sets how long a client may give no sign of life. It is evicted within a further quarter of
    /// that time. Default: 4 s.
    pub fn liveness(self, timeout: Duration) -> Result<Self, OptionError> {
        Options::new().liveness(Some(timeout)).map(|_| Self { liveness: timeout, ..self })
    }

    /// Sets the most threads that share the writes to the clients. Default: 1.
    pub fn io_threads(self, count: usize) -> Result<Self, OptionError> {
        Options::new().io_threads(count).map(|_| Self { io_threads: count, ..self })
    }

    /// Marks each IP packet with this Differentiated Services code point, from 0 to 63. Default: no
    /// mark.
    pub fn dscp(self, code_point: u32) -> Result<Self, OptionError> {
        Options::new().dscp(code_point).map(|_| Self { dscp: Some(code_point), ..self })
    }

    /// Lets web pages from this origin connect to the broker's `ws://` endpoints. Default: none.
    pub fn ws_origin(self, origin: String) -> Result<Self, OptionError> {
        Ok(Self { socket: self.socket.ws_origin(origin)?, ..self })
    }

    /// Encrypts, and refuses clients that lack the cluster's key. Default: none, so that anyone can
    /// attach.
    pub fn key(self, key: SharedKey) -> Self {
        Self { key: Some(key), ..self }
    }

    pub(crate) fn socket(&self) -> Result<Options, Error> {
        let Limits { queue, largest, .. } = self.limits;
        // The socket's own bound on what waits for a peer follows this size, and is to be above the switch's.
        let options =
            self.socket.clone().max_message_bytes(2 * (queue + largest + LARGEST_HEAD))?;
        let options = options
            .io_threads(self.io_threads)?
            .queue_bytes(queue)?
            .liveness(Some(self.liveness))?;
        let options =
            options.max_pending_handshakes(4096)?.linger(Some(Duration::from_millis(500)));
        let options = self.dscp.into_iter().try_fold(options, Options::dscp)?;
        let options = tune(options, |settings| {
            settings.engine.pattern.publish.two_way = true;
            settings.engine.session.max_received_bytes = Some(largest + LARGEST_HEAD);
        });
        let is_server = true;
        Ok(self.key.iter().try_fold(options, |options, key| in_cluster(options, key, is_server))?)
    }
}

impl Configurable for BrokerOptions {
    fn setter(option: &OptionSpec) -> Option<&Setter<Self>> {
        static SETTERS: LazyLock<[(&str, Setter<BrokerOptions>); 7]> = LazyLock::new(|| {
            [
                ("queue-bytes", Setter::new(BrokerOptions::queue_bytes)),
                ("max-message-bytes", Setter::new(BrokerOptions::max_message_bytes)),
                ("keep-bytes", Setter::new(BrokerOptions::keep_bytes)),
                ("liveness", Setter::new(BrokerOptions::liveness)),
                ("ws-origin", Setter::new(BrokerOptions::ws_origin)),
                ("dscp", Setter::new(BrokerOptions::dscp)),
                ("io-threads", Setter::new(BrokerOptions::io_threads)),
            ]
        });
        SETTERS.iter().find(|(name, _)| *name == option.name).map(|(_, setter)| setter)
    }
}
