//! Gives the library the name under which it is installed.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libfanwire.so.0");
    // The background thread never ends, so `dlclose` must leave its code in place.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
