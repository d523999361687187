//! Named steps at which a test can kill crew or panic an actor. Release builds contain none.

/// Marks a durable step.
///
/// `GROUNDCREW_FAULT=kill:<name>` or `panic:<name>` fires here, only once if
/// `GROUNDCREW_FAULT_ONCE` names a file to create. `GROUNDCREW_FAULT_TRACE` names a file that
/// lists each step passed.
#[cfg(debug_assertions)]
pub fn fault_point(name: &str) {
    use std::env;
    use std::fs::{File, OpenOptions};
    use std::io::Write;

    if let Some(trace) = env::var_os("GROUNDCREW_FAULT_TRACE")
        && let Ok(mut file) = OpenOptions::new().append(true).create(true).open(trace)
    {
        let _ = file.write_all(format!("{name}\n").as_bytes());
    }
    let Ok(fault) = env::var("GROUNDCREW_FAULT") else {
        return;
    };
    let Some((kind, _)) = fault.split_once(':').filter(|(_, step)| *step == name) else {
        return;
    };
    if env::var_os("GROUNDCREW_FAULT_ONCE").is_some_and(|once| File::create_new(once).is_err()) {
        return;
    }
    if kind == "kill" {
        let _ = nix::sys::signal::raise(nix::sys::signal::SIGKILL);
    }
    panic!("fault point {name}");
}

#[cfg(not(debug_assertions))]
#[inline(always)]
pub fn fault_point(_name: &str) {}
