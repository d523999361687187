//! `crew status --web`: the review page.
//!
//! It shows the report that the dashboard shows, and each action is the control request that the
//! plain command sends. Pages are rendered here, and a small script keeps them current.
//!
//! | File | Job |
//! |---|---|
//! | `server` | listens, and bounds connections and requests |
//! | `guard` | decides who is let in |
//! | `routes` | answers those who are |
//! | `site` | what is kept between requests |
//! | `actions` | turns what a person pressed into a control request |
//! | `patch`, `colours` | read a diff, and name the parts of its code |
//! | `views/` | the pages |
//! | `assets/` | their style and scripts |

mod actions;
mod colours;
mod guard;
mod patch;
mod routes;
mod server;
mod site;
mod views;

pub use server::{Error, Server};
