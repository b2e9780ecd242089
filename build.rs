//! Relocating a position-independent executable of this size is a third of the page faults of `gpudeck run`,
//! so the binary is linked at a fixed address. Libraries, stack and heap are still randomised.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target.ends_with("-linux-gnu")) {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
