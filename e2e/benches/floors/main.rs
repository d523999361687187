//! Measures crew beside the bare git and tmux work that it stands for. docs/performance.md has the method.
//!
//! `cargo bench -p crew-e2e --bench floors -- [--small] [ROW…]`

mod everyday;
mod landing;
mod large_clone;
#[cfg(target_os = "linux")]
mod night;
mod page;
mod rig;
#[cfg(target_os = "linux")]
mod sandbox;
mod scale;
#[cfg(target_os = "linux")]
mod warm_start;

use std::process::ExitCode;

/// How much work the rows do.
#[derive(Clone, Copy)]
pub struct Size {
    /// 1 for the real figures; 10 under `--small`, which only shows that the rows run.
    divisor: usize,
}

impl Size {
    fn of(self, full: usize) -> usize {
        full.div_ceil(self.divisor)
    }
}

type Row = (&'static str, fn(Size));

const ROWS: &[Row] = &[
    ("dispatch", everyday::dispatch),
    ("status", everyday::status),
    ("artifact", everyday::artifact),
    ("handover", everyday::handover),
    ("landing", landing::batch),
    ("memory", everyday::memory),
    #[cfg(target_os = "linux")]
    ("sandbox-launch", sandbox::launch),
    #[cfg(target_os = "linux")]
    ("proxy", sandbox::download),
    ("page-inbox", page::inbox),
    ("page-diff", page::diff),
    ("scale-runs", scale::runs),
    ("scale-queue", scale::queue),
    ("scale-archive", scale::archive),
    ("scale-repo", scale::repo),
    ("large-clone", large_clone::dispatch),
    #[cfg(target_os = "linux")]
    ("warm-start", warm_start::install),
    #[cfg(target_os = "linux")]
    ("night", night::unattended),
];

fn main() -> ExitCode {
    let (flags, chosen): (Vec<_>, Vec<_>) = std::env::args()
        .skip(1)
        .partition(|word| word.starts_with("--"));
    let names: Vec<_> = ROWS.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = chosen.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!(
            "there is no row {unknown}; the rows are {}",
            names.join(", ")
        );
        return ExitCode::FAILURE;
    }
    let small = flags.iter().any(|flag| flag == "--small");
    let size = Size {
        divisor: if small { 10 } else { 1 },
    };

    println!("Measuring {}\n", crew_e2e::crew_binary().display());
    println!("| Work | crew | Floor | Ratio | Target | Result |\n|---|---|---|---|---|---|");
    for (name, measure) in ROWS {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            measure(size);
        }
    }
    rig::remove_finished();
    ExitCode::SUCCESS
}
