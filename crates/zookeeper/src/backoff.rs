//! Pauses between retries, and timeouts.

use std::time::Duration;

use async_io::Timer;
use futures_lite::FutureExt;

const SHORTEST: Duration = Duration::from_millis(50);
/// The longest pause is well below a session's timeout, which a restarted ZooKeeper grants only once.
const LONGEST: Duration = Duration::from_secs(1);

/// Pauses that double, with jitter so that clients do not all return at once.
#[derive(Default)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub(crate) async fn pause(&mut self) {
        self.0 = (self.0 * 2).clamp(SHORTEST, LONGEST);
        Timer::after(self.0.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

/// Returns the result of `work`, or `None` if `limit` passes first.
pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let timeout = async {
        Timer::after(limit).await;
        None
    };
    async { Some(work.await) }.or(timeout).await
}
