//! Someone who edits ZooKeeper by hand. It is zkCli without the start of a JVM for each command.

use std::thread;

use async_io::block_on;
use fanwire_testkit::ZooKeeper;
use spawns_core::{Spawn, Task};
use zookeeper_client::{Acl, Acls, Client, CreateMode, Error};

pub(crate) struct Operator(Client);

struct Threads;

impl Spawn for Threads {
    fn spawn(&self, task: Task) {
        thread::spawn(move || block_on(Box::into_pin(task.future)));
    }
}

impl Operator {
    /// `login` is `USER:PASSWORD`.
    pub(crate) fn new(zookeeper: &ZooKeeper, login: &str) -> Self {
        let _scope = spawns_core::enter(&Threads);
        let connector = Client::connector().with_auth("digest", login.as_bytes());
        Self(block_on(connector.connect(&zookeeper.hosts())).unwrap())
    }

    pub(crate) fn create(&self, path: &str, data: &str) -> Result<(), Error> {
        let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
        block_on(self.0.create(path, data.as_bytes(), &options)).map(drop)
    }

    pub(crate) fn get(&self, path: &str) -> Result<String, Error> {
        block_on(self.0.get_data(path)).map(|(data, _)| String::from_utf8(data).unwrap())
    }

    pub(crate) fn set(&self, path: &str, data: &str) -> Result<(), Error> {
        block_on(self.0.set_data(path, data.as_bytes(), None)).map(drop)
    }

    pub(crate) fn set_acl(&self, path: &str, acl: &[Acl]) -> Result<(), Error> {
        block_on(self.0.set_acl(path, acl, None)).map(drop)
    }

    /// Deletes all of `paths` in one transaction.
    pub(crate) fn delete(&self, paths: &[&str]) -> Result<(), Error> {
        let mut transaction = self.0.new_multi_writer();
        paths.iter().try_for_each(|path| transaction.add_delete(path, None))?;
        Ok(block_on(transaction.commit()).map(drop)?)
    }

    /// The session that holds an ephemeral node.
    pub(crate) fn owner(&self, path: &str) -> i64 {
        block_on(self.0.sync(path)).unwrap();
        block_on(self.0.check_stat(path)).unwrap().expect("the node exists").ephemeral_owner
    }
}
