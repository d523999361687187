//! The harness for black-box scenarios. It starts the built `crew` and imports no product code,
//! so a scenario sees only what a person or a monitoring script could see.
//!
//! ```ignore
//! use crew_e2e::*;
//!
//! let scenario = Scenario::new();
//! let web = scenario.repo("web");
//! scenario.source().offer([task("T-1", &["web"])]);
//! scenario.crew(["start"]).success();
//!
//! let run = scenario.run("T-1");
//! run.agent().commit("web", "fix.txt", "Fix it");
//! run.agent().crew(["done"]).success();
//!
//! assert_eq!(run.wait_for_state("complete")["outcome"], "delivered");
//! assert_eq!(web.git(["log", "-1", "--format=%s", &run.branch()]), "Fix it");
//! assert_eq!(scenario.source().events("T-1", "completed").len(), 1);
//! ```
//!
//! | Type | Is |
//! |---|---|
//! | [`Scenario`] | a private HOME, config, environment and tmux server; runs `crew`; cleans up when dropped |
//! | [`Output`], [`Background`] | a finished command; a running one, such as the watcher |
//! | [`Repo`] | a clone under the base directory, with a local bare remote |
//! | [`Registry`] | a package registry on loopback, with its downloads on a second host |
//! | [`Source`] | a bundle that journals each call and misbehaves on request |
//! | [`Run`] | one task's record, verdict, workspace and session |
//! | [`Agent`] | the scripted agent of one task, driven step by step |
//! | [`ReviewPage`], [`Browser`] | a running `crew status --web`; real Chromium |
//! | [`Postgres`] | a real PostgreSQL on loopback, for a fleet |
//! | [`Tmux`] | the scenario's tmux server |
//!
//! A scenario that panics prints its log, state, source calls and screens.
//!
//! | Variable | Effect |
//! |---|---|
//! | `CREW_E2E_BINARY` | the binary under test; default `target/<profile>/crew` |
//! | `CREW_E2E_DIRECTORY` | where scenarios live; default `/var/tmp`, since a sandbox has its own `/tmp` |
//! | `CREW_E2E_KEEP` | keeps each scenario's directory |
//! | `CREW_E2E_PATIENCE` | seconds before a wait or a command fails; default 60 |

mod acting;
mod agent;
mod browser;
mod clock;
mod command;
mod diagnosis;
mod faults;
mod files;
pub mod measure;
pub mod model_server;
mod postgres;
mod processes;
mod registry;
mod repo;
mod run;
mod scenario;
pub mod snapshot;
mod source;
mod tmux;
mod wait;

pub use acting::acted_task;
pub use agent::{Agent, Launch};
pub use browser::{Browser, DESKTOP, PHONE, ReviewPage, http};
pub use clock::Clock;
pub use command::{Background, Output, crew_binary, quote};
pub use faults::Trap;
pub use files::{read, read_json, read_json_lines, text, write, write_executable};
pub use postgres::{Postgres, free_port};
pub use processes::{Process, is_alive};
pub use registry::{FileServer, Registry};
pub use repo::Repo;
pub use run::{Run, slug};
pub use scenario::Scenario;
pub use serde_json::{Value, json};
pub use source::{Call, Fault, Source, task, task_with};
pub use tmux::Tmux;
pub use wait::{patience, wait_for, wait_until};
