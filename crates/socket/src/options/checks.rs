//! Refusing the options that would do nothing, or not what they say, for a socket's type or for an endpoint.

use fanwire_core::auth::Gate;
use fanwire_core::endpoint::Target;
use fanwire_core::{Endpoint, EndpointError, OptionError, Overflow};
use fanwire_engine::Role;
use fanwire_zmtp::{Mechanism, SocketType};

use super::settings::Settings;

/// Refuses the options that would do nothing for a socket in this role.
pub(crate) fn check_role(settings: &Settings, role: Role) -> Result<(), OptionError> {
    let (engine, kind) = (&settings.engine, role.socket_type);
    let failover = engine.pattern.publish.failover;
    let refuse = |option, value: &str| {
        Err(OptionError::new(option, value, format!("left unset on a {kind} socket")))
    };
    if let Some(policy) = engine.queues.overflow.filter(|&policy| policy != Overflow::Block)
        && !role.publishes()
        && !role.subscribes()
    {
        return refuse("the overflow policy", &format!("{policy:?}"));
    }
    if failover && !role.publishes() {
        return refuse("failover", "on");
    }
    if settings.driver.io_threads > 1 && (failover || !role.publishes()) {
        let allowed = "1, except on a publisher without failover";
        return Err(OptionError::new(
            "the number of I/O threads",
            settings.driver.io_threads,
            allowed,
        ));
    }
    if settings.transports.multicast.on_demand && !role.publishes() {
        return refuse("multicast on demand", "on");
    }
    if !engine.session.routing_id.is_empty() && !kind.has_identity() {
        return refuse("the routing id", &engine.session.routing_id.escape_ascii().to_string());
    }
    let is_secured =
        engine.session.gate.is_some() || !matches!(engine.session.mechanism, Mechanism::Null);
    if role.is_raw && is_secured {
        return refuse("security", "set");
    }
    Ok(())
}

/// Refuses an endpoint that the socket cannot listen at.
pub(crate) fn check_bind(
    settings: &Settings,
    endpoint: &Endpoint,
    role: Role,
) -> Result<(), EndpointError> {
    if let Target::TcpFrom { .. } = endpoint.target() {
        return Err(endpoint.error("a source before a semicolon is for connecting"));
    }
    check_transport(endpoint, role, &[SocketType::Dish, SocketType::Dgram])?;
    check_security(settings, endpoint)?;
    if settings.engine.pattern.publish.failover {
        // Any subscriber that came there would be taken for a proxy.
        return Err(endpoint.error("with failover, connect to each proxy instead"));
    }
    Ok(())
}

/// Refuses an endpoint that the socket cannot connect to.
pub(crate) fn check_connect(
    settings: &Settings,
    endpoint: &Endpoint,
    role: Role,
) -> Result<(), EndpointError> {
    endpoint.check_connectable()?;
    check_transport(endpoint, role, &[SocketType::Radio])?;
    let Target::Multicast(group) = endpoint.target() else {
        return check_security(settings, endpoint);
    };
    if settings.engine.pattern.publish.failover {
        return Err(endpoint.error("failover is between proxies, not groups"));
    }
    check_security(settings, endpoint)?;
    let problem = if (!role.publishes() && !role.subscribes()) || role.matches_exactly() {
        "reliable multicast is for publishers and subscribers"
    } else if settings.engine.queues.overflow == Some(Overflow::Disconnect) {
        "multicast has no connection for the overflow policy to disconnect"
    } else if settings.transports.multicast.peer_repair
        && group.source.is_some()
        && !role.publishes()
    {
        "a source-specific member hears no peers, so they cannot repair it"
    } else {
        return Ok(());
    };
    Err(endpoint.error(problem))
}

/// Refuses a transport that is not for this type of socket. Only the types `on_udp` can use `udp://` in this way.
fn check_transport(
    endpoint: &Endpoint,
    role: Role,
    on_udp: &[SocketType],
) -> Result<(), EndpointError> {
    let problem = match endpoint.target() {
        target if target.is_udp() && !on_udp.contains(&role.socket_type) => {
            "udp:// is for a radio that connects and a dish that binds; publishers and subscribers have epgm://"
        }
        target if !target.is_udp() && role.socket_type == SocketType::Dgram => {
            "a DGRAM socket has only udp://"
        }
        Target::WebSocket { .. } if role.is_raw => {
            "ws:// carries messages, and a stream socket has only bytes"
        }
        _ => return Ok(()),
    };
    Err(endpoint.error(problem))
}

/// Refuses an endpoint on which the socket would be less secure than it was told to be.
fn check_security(settings: &Settings, endpoint: &Endpoint) -> Result<(), EndpointError> {
    use Mechanism::*;
    let (session, has_key) =
        (&settings.engine.session, settings.transports.multicast.key.is_some());
    let problem = match (endpoint.target(), &session.mechanism, &session.gate) {
        (Target::Inproc(_), ..) | (Target::Multicast(_), Null, None) => return Ok(()),
        (target, Null, None) if target.is_udp() && !has_key => return Ok(()),
        (target, ..) if target.is_udp() => "udp:// can be neither encrypted nor authenticated",
        (Target::Multicast(_), ..) if has_key => return Ok(()),
        (Target::Multicast(_), ..) => {
            "CURVE, PLAIN and authentication do not work on multicast; a group needs a shared key"
        }
        (_, Null | PlainClient { .. } | PlainServer, _) if has_key => {
            "the socket has a multicast key, which would not encrypt this endpoint; give it CURVE too"
        }
        (_, PlainServer, None) => {
            "a PLAIN server needs a list of users or a callback, or any password would do"
        }
        (_, PlainClient { .. } | CurveClient { .. }, Some(_)) => {
            "only a server is shown credentials, so a client cannot check them"
        }
        (_, Null, Some(Gate::List(_))) => {
            "a list of keys or passwords needs a CURVE or PLAIN server"
        }
        _ => return Ok(()),
    };
    Err(endpoint.error(problem))
}
