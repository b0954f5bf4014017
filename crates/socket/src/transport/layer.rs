//! What a stream on top of TCP passes on unchanged.

/// Implements those calls of `ByteStream` by the field `tcp`.
macro_rules! calls_of_tcp {
    () => {
        fn capabilities(&self) -> fanwire_engine::StreamCapabilities {
            self.tcp.capabilities()
        }

        fn prepare(&mut self, keeps_fresh: bool) -> std::io::Result<()> {
            self.tcp.prepare(keeps_fresh)
        }

        fn descriptor(&self) -> Option<std::os::fd::RawFd> {
            self.tcp.descriptor()
        }

        fn ends(&self) -> fanwire_engine::Ends {
            self.tcp.ends()
        }

        fn peer_ip(&self) -> std::io::Result<Option<(std::net::IpAddr, String)>> {
            self.tcp.peer_ip()
        }
    };
}

pub(super) use calls_of_tcp;
