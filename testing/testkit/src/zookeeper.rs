//! Debian's Apache ZooKeeper on the hosts of a lab.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::waiting::poll;
use crate::{Host, Process};

const JAR: &str = "/usr/share/java/zookeeper.jar";
const LOGGER: &str = "/usr/share/java/slf4j-simple.jar";
const PORT: u16 = 2181;
const SERVE_LIMIT: Duration = Duration::from_secs(60);
const PROBE_INTERVAL: Duration = Duration::from_millis(25);

/// These flags make Java start quickly in little memory, and without the name service that a lab lacks.
const JAVA_FLAGS: &str = "-Xmx64m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData
    -Djdk.net.hosts.file=/dev/null -Dfile.encoding=UTF-8 -Dzookeeper.jmx.log4j.disable=true
    -Dorg.slf4j.simpleLogger.defaultLogLevel=error";

/// A session lasts at most 20 ticks. The other limits are generous, so that they hold on a busy machine.
const SETTINGS: &str = "tickTime=150\ninitLimit=100\nsyncLimit=20\nmaxClientCnxns=0
preAllocSize=64\nadmin.enableServer=false\n";

/// One server or an ensemble on port 2181, whose sessions expire after 3 s. Dropping it kills the servers.
///
/// Servers are numbered from 0, in the order of their hosts.
#[derive(Debug)]
pub struct ZooKeeper {
    servers: Vec<Server>,
}

#[derive(Debug)]
struct Server {
    host: Host,
    process: Option<Process>,
}

impl ZooKeeper {
    /// Starts a server with no data on each host, and waits until all serve.
    #[track_caller]
    pub fn start(hosts: &[&Host]) -> Self {
        assert!(Path::new(JAR).exists(), "ZooKeeper is not installed: run scripts/setup");
        let servers = hosts.iter().map(|&host| Server { host: host.clone(), process: None });
        let mut zookeeper = Self { servers: servers.collect() };
        zookeeper.wipe();
        zookeeper.start_all();
        zookeeper
    }

    /// The connect string, such as `10.77.0.2:2181,10.77.0.3:2181`.
    pub fn hosts(&self) -> String {
        let each = self.servers.iter().map(|server| format!("{}:{PORT}", server.host.address()));
        each.collect::<Vec<_>>().join(",")
    }

    /// Waits until exactly one server is the leader or is standalone, and returns its number.
    #[track_caller]
    pub fn leader(&self) -> usize {
        let leads = |&index: &usize| self.servers[index].mode().is_some_and(|it| it != "follower");
        let leader = poll(SERVE_LIMIT, || {
            let leaders: Vec<_> = (0..self.servers.len()).filter(leads).collect();
            (leaders.len() == 1).then(|| leaders[0])
        });
        leader.expect("ZooKeeper elects a leader")
    }

    /// Kills a server. It keeps its data.
    pub fn kill(&mut self, index: usize) {
        self.servers[index].process = None;
    }

    /// Kills a server if it runs, and starts it. Waits until it serves, if a majority runs.
    #[track_caller]
    pub fn restart(&mut self, index: usize) {
        self.kill(index);
        self.servers[index].start();
        let running = self.servers.iter().filter(|server| server.process.is_some()).count();
        if running > self.servers.len() / 2 {
            self.servers[index].wait();
        }
    }

    /// Kills every server. They keep their data.
    pub fn stop_all(&mut self) {
        for index in 0..self.servers.len() {
            self.kill(index);
        }
    }

    /// Starts the servers that do not run, and waits until all serve.
    #[track_caller]
    pub fn start_all(&mut self) {
        for server in &mut self.servers {
            if server.process.is_none() {
                server.start();
            }
        }
        for server in &mut self.servers {
            server.wait();
        }
    }

    /// Kills every server and erases its data.
    pub fn wipe(&mut self) {
        self.stop_all();
        let member = |(index, server): (usize, &Server)| {
            format!("server.{}={}:2888:3888\n", index + 1, server.host.address())
        };
        let members: String = match self.servers.len() {
            1 => String::new(),
            _ => self.servers.iter().enumerate().map(member).collect(),
        };
        for (index, server) in self.servers.iter().enumerate() {
            let folder = server.folder();
            let config =
                format!("{SETTINGS}clientPort={PORT}\ndataDir={}\n{members}", folder.display());
            let _ = fs::remove_dir_all(&folder);
            fs::create_dir_all(&folder)
                .and_then(|()| fs::write(folder.join("myid"), (index + 1).to_string()))
                .and_then(|()| fs::write(folder.join("zoo.cfg"), config))
                .expect("a lab's /run is writable");
        }
    }

    /// Runs one command of zkCli, such as `["ls", "/"]`, and returns the last line of its output.
    #[track_caller]
    pub fn cli(&self, words: &[&str]) -> String {
        let mut command = java(Command::new("java"), "ZooKeeperMain");
        let end = Process::spawn(command.args(["-server", &self.hosts()]).args(words)).finish();
        assert!(end.status.success(), "zkCli failed at {words:?}:\n{}", end.stderr);
        // Another thread of zkCli announces the connection, and may do so after the answer.
        let is_answer = |line: &&str| !line.is_empty() && !line.starts_with("Watch");
        end.stdout.lines().filter(|line| *line != "WATCHER::").rfind(is_answer).unwrap_or("").into()
    }
}

impl Server {
    fn folder(&self) -> PathBuf {
        Path::new("/run/zookeeper").join(self.host.name())
    }

    fn start(&mut self) {
        let mut command = java(self.host.command("java"), "server.quorum.QuorumPeerMain");
        self.process = Some(Process::spawn(command.arg(self.folder().join("zoo.cfg"))));
    }

    #[track_caller]
    fn wait(&mut self) {
        if poll(SERVE_LIMIT, || self.mode()).is_none() {
            let output = self.process.take().map(Process::kill);
            panic!("ZooKeeper on {} does not serve: {output:#?}", self.host.name());
        }
    }

    /// Returns `standalone`, `leader` or `follower` if the server is serving. The question comes from
    /// the server's own host, so that no network fault gets in its way.
    fn mode(&self) -> Option<String> {
        let ask = || {
            let mut stream = TcpStream::connect(("127.0.0.1", PORT)).ok()?;
            stream.set_read_timeout(Some(Duration::from_secs(1))).ok()?;
            stream.write_all(b"srvr").ok()?;
            let mut answer = String::new();
            stream.read_to_string(&mut answer).ok()?;
            answer.lines().find_map(|line| line.strip_prefix("Mode: ")).map(String::from)
        };
        self.process.as_ref()?;
        let mode = self.host.run(ask);
        if mode.is_none() {
            // Questions slow down a server that is starting.
            std::thread::sleep(PROBE_INTERVAL);
        }
        mode
    }
}

fn java(mut command: Command, class: &str) -> Command {
    command.args(JAVA_FLAGS.split_whitespace()).args(["-cp", &format!("{JAR}:{LOGGER}")]);
    command.arg(format!("org.apache.zookeeper.{class}")).env("LC_ALL", "C.UTF-8");
    command
}
