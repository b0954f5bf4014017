//! Programs written for libzmq, on Fanwire's C library as `scripts/install` installs it.

mod draft;
mod installation;
mod library;
mod programs;
mod run;

use installation::*;
