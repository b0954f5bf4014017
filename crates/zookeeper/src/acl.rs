//! Works out the ACL of each node that a broker creates, because ZooKeeper's nodes inherit nothing by
//! themselves.

use zookeeper_client::{Acl, AuthId, Permission};

/// Returns the ACL for a node that `user` creates under a node whose ACL is `parent`.
///
/// With a login, only that login may write, and those who may read the parent may read. Without a login
/// there is no owner to name, so the child is as open as the parent.
pub(crate) fn inherit(parent: &[Acl], user: Option<&str>) -> Vec<Acl> {
    let known = parent.iter().filter(|acl| masked_user(acl).is_none());
    if user.is_none() {
        return known.cloned().collect();
    }
    let readers =
        known.filter(|acl| reads(acl)).map(|acl| Acl::new(Permission::READ, acl.auth_id().clone()));
    readers.chain([Acl::new(Permission::ALL, AuthId::authed())]).collect()
}

/// Whether `parent` has readers whom [`inherit`] cannot let in.
pub(crate) fn hides_readers(parent: &[Acl], user: Option<&str>) -> bool {
    let readers = || parent.iter().filter(|acl| reads(acl));
    readers().all(|acl| *acl.auth_id() != AuthId::anyone())
        && readers().filter_map(masked_user).any(|reader| Some(reader) != user)
}

fn reads(acl: &Acl) -> bool {
    acl.permission().has(Permission::READ)
}

/// ZooKeeper shows `x` for a password's hash to those without the admin permission.
fn masked_user(acl: &Acl) -> Option<&str> {
    acl.id().strip_suffix(":x").filter(|_| acl.scheme() == "digest")
}
