//! Gives the library libzmq's name, so that once it is loaded the linker looks for no other.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libzmq.so.5");
    // The background thread never ends, so `dlclose` must leave its code in place.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
