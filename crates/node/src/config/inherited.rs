//! What every node of a program takes from the environment: the cluster's key, and where the cluster is.
//!
//! An operator who sets a key expects that no node publishes in the clear, whether or not its program
//! has thought of calling `from_env`. No other setting is read here, so a mistake in one stops nobody.

use fanwire_socket::{Error, SharedKey};

use super::{Setting, gather_only, overrides, refuse};
use crate::NodeOptions;

const INHERITED: [&str; 5] = ["key-file", "seed", "broker", "zookeeper", "zookeeper-login"];

/// Adds the key and the cluster's location from the variables and from the file of `FANWIRE_CONFIG`,
/// where the program has not set its own. Doing so again changes nothing.
pub fn inherit(mut options: NodeOptions) -> Result<NodeOptions, Error> {
    if !std::mem::take(&mut options.inherits) {
        return Ok(options);
    }
    let own = own_settings(&options);
    let is_wanted = |name: &str| {
        INHERITED.contains(&name) && !own.iter().any(|stronger| overrides(stronger, name, true))
    };
    if !INHERITED.into_iter().any(is_wanted) {
        return Ok(options);
    }
    let mut settings = gather_only(None, &[], true, &is_wanted)?;
    let find =
        |settings: &[Setting], name| settings.iter().position(|setting| setting.name() == name);
    if !own.contains(&"zookeeper") && find(&settings, "zookeeper").is_none() {
        // The login is for the programs that name a ZooKeeper themselves.
        settings.retain(|setting| setting.name() != "zookeeper-login");
    }
    let brokers = find(&settings, "broker").or(find(&settings, "zookeeper"));
    if let Some((seed, broker)) = find(&settings, "seed").zip(brokers) {
        let seed = settings[seed].place();
        let broker = settings[broker].place();
        return Err(refuse(format!(
            "a node that uses brokers takes no seeds, but {broker} names brokers and {seed} a seed"
        )));
    }
    settings.iter().try_fold(options, |options, setting| {
        tracing::info!("the node takes {} from {}", setting.name(), setting.place());
        setting.apply(options)
    })
}

/// Returns the key that a node would inherit, for a broker whose program has set none.
pub fn inherited_key() -> Result<Option<SharedKey>, Error> {
    let settings = gather_only(None, &[], true, &|name| name == "key-file")?;
    let options = settings.iter().try_fold(NodeOptions::unnamed(), |options, it| it.apply(options));
    Ok(options?.key)
}

/// The names of the settings by which the program has chosen its key or its location.
fn own_settings(options: &NodeOptions) -> Vec<&'static str> {
    let settings = [
        ("key-file", options.key.is_some()),
        ("seed", !options.seeds.is_empty()),
        ("listen", options.is_listen_set),
        ("broker", !options.brokers.is_empty()),
        #[cfg(feature = "zookeeper")]
        ("zookeeper", options.zookeeper.is_some()),
        #[cfg(feature = "zookeeper")]
        ("zookeeper-login", options.zookeeper_login.is_some()),
    ];
    settings.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect()
}
