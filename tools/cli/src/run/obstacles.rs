//! What keeps a preloaded library from taking effect in a program.

use std::fs::{self, File};
use std::io::Read;
use std::iter;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use elf::ElfBytes;
use elf::endian::AnyEndian;
use rustix::fs::{StatVfsMountFlags, getxattr, statvfs};
use rustix::process::{getgid, getuid};
use rustix::thread::no_new_privs;

/// libzmq's assertions name its source files, so even a stripped copy holds all these as C strings.
const SOURCE_FILES: [&str; 10] = [
    "ctx.cpp",
    "io_thread.cpp",
    "mailbox.cpp",
    "msg.cpp",
    "own.cpp",
    "pipe.cpp",
    "reaper.cpp",
    "session_base.cpp",
    "signaler.cpp",
    "socket_base.cpp",
];
/// Linux reads this much of a script's first line, and follows this many interpreters.
const FIRST_LINE: u64 = 256;
const MAX_INTERPRETERS: usize = 4;

/// Why preloading `library` would do nothing, with the remedy.
pub(super) fn find(program: &Path, library: &[u8]) -> Option<String> {
    // Linux gives a script the privileges of its interpreter, and ignores its own.
    let chain = iter::successors(Some(program.to_owned()), |script| interpreter(script));
    let executable = chain.take(1 + MAX_INTERPRETERS).last()?;
    let Some(privilege) = privilege(&executable) else {
        // An interpreter may only start other programs, so how it is built does not matter.
        return unsuitable_build(&fs::read(program).ok()?, library).map(String::from);
    };
    let subject =
        if executable == program { "it".into() } else { format!("its interpreter {executable:?}") };
    Some(format!(
        "{subject} {privilege}, and Linux preloads nothing there; run a plain copy of that file, \
         or link it with `pkg-config --libs fanwire-zmq`"
    ))
}

/// The program that a script's first line names, directly or through `env`.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(FIRST_LINE).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let mut words = str::from_utf8(line).ok()?.split_whitespace();
    let named = PathBuf::from(words.next()?);
    if !named.ends_with("env") {
        return Some(named);
    }
    let command = words.find(|word| !word.starts_with('-') && !word.contains('='));
    command.and_then(|command| which::which(command).ok()).or(Some(named))
}

/// What would make Linux start a file with privileges that this process lacks. The file need not be
/// readable.
fn privilege(path: &Path) -> Option<&'static str> {
    if statvfs(path).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOSUID)) {
        return None;
    }
    let file = path.metadata().ok()?;
    let changes_user = file.mode() & 0o4000 != 0 && file.uid() != getuid().as_raw();
    let changes_group = file.mode() & 0o2010 == 0o2010 && file.gid() != getgid().as_raw();
    if (changes_user || changes_group) && no_new_privs() != Ok(true) {
        return Some("is set-user-ID or set-group-ID");
    }
    // Root has the capabilities already, so Linux trusts its environment.
    (!getuid().is_root() && grants_capabilities(path)).then_some("has file capabilities")
}

/// Capabilities that a file only lets a process inherit do not count.
fn grants_capabilities(path: &Path) -> bool {
    // The attribute is little-endian words: flags, and then two pairs of permitted and inheritable bits.
    let mut attribute = [0u8; 24];
    if getxattr(path, "security.capability", &mut attribute[..]).is_err() {
        return false;
    }
    let is_effective = attribute[0] & 1 != 0;
    is_effective || attribute[4..8] != [0; 4] || attribute[12..16] != [0; 4]
}

fn unsuitable_build(bytes: &[u8], library: &[u8]) -> Option<&'static str> {
    let [program, library] = [bytes, library].map(ElfBytes::<AnyEndian>::minimal_parse);
    let (program, library) = (program.ok()?, library.ok()?);
    let processor = |file: &ElfBytes<'_, AnyEndian>| (file.ehdr.class, file.ehdr.e_machine);
    if processor(&program) != processor(&library) {
        return Some("it is built for another processor; build Fanwire for that one");
    }
    if !program.segments()?.iter().any(|segment| segment.p_type == elf::abi::PT_INTERP) {
        return Some("it is linked statically; link it to libzmq.so.5 instead");
    }
    if imports(&program, "zmq_disconnect_peer") {
        return Some(
            "it calls zmq_disconnect_peer, which is newer than the libzmq 4.3.5 that Fanwire replaces",
        );
    }
    let holds = |name| memchr::memmem::find(bytes, format!("{name}\0").as_bytes()).is_some();
    (SOURCE_FILES.into_iter().all(holds) && !imports(&program, "zmq_socket"))
        .then_some("it has libzmq built in; link it to libzmq.so.5 instead")
}

/// Whether a program gets a function from a shared library, whatever else its file holds.
fn imports(program: &ElfBytes<'_, AnyEndian>, function: &str) -> bool {
    let Ok(Some((symbols, names))) = program.dynamic_symbol_table() else { return false };
    symbols.iter().any(|symbol| {
        symbol.is_undefined()
            && names.get(symbol.st_name as usize).is_ok_and(|name| name == function)
    })
}
