//! `crew status --watch`: one screen for the whole crew.
//!
//! The thread that draws never waits for anything but a key. Everything slow happens in [`feed`],
//! and every action is a control request, the same one that the plain command sends.

mod feed;
mod footer;
mod keys;
#[cfg(test)]
mod landing_tests;
mod landings;
mod model;
mod offers;
mod resolution;
mod rows;
mod terminal;
mod view;
mod wrap;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crew_status::{Inspector, Tone};
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use signal_hook::consts::{SIGINT, SIGTERM};

use feed::Feed;
use keys::Command;
use model::Model;
use terminal::FullScreen;

/// How long news from the feed can wait while no key is pressed.
const TICK: Duration = Duration::from_millis(100);
/// Ages are drawn to the second.
const CLOCK: Duration = Duration::from_secs(1);

/// Runs until the person quits. `task` is selected first.
pub fn run(inspector: Inspector, task: Option<String>, colour: bool) -> io::Result<()> {
    let stopped = Arc::new(AtomicBool::new(false));
    // A hangup keeps its default: it leaves no terminal to restore.
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&stopped))?;
    }
    let mut feed = Feed::start(inspector);
    let mut model = Model::selecting(task);
    let mut screen = FullScreen::enter()?;
    let mut drawn: Option<Instant> = None;
    while !stopped.load(Ordering::Relaxed) {
        while let Some(update) = feed.next() {
            model.apply(update);
            drawn = None;
        }
        if drawn.is_none_or(|drawn| drawn.elapsed() >= CLOCK) {
            feed.follow(model.subject());
            model.report.generated_at = jiff::Timestamp::now();
            screen.draw(|frame| view::draw(frame, &mut model, colour))?;
            drawn = Some(Instant::now());
        }
        if !event::poll(TICK)? {
            continue;
        }
        drawn = None;
        let command = match event::read()? {
            Event::Key(key) if key.kind != KeyEventKind::Release => model.press(key),
            Event::Paste(text) => {
                model.paste(&text);
                None
            }
            _ => None,
        };
        match command {
            Some(Command::Quit) => break,
            Some(Command::Refresh) => feed.refresh(),
            Some(Command::Send(request)) => feed.send(request),
            Some(Command::Attach(task)) => {
                let failure = match feed.attach_command(&task) {
                    Ok(command) => screen.lend(command)?.err(),
                    Err(cause) => Some(cause),
                };
                model.notice = Vec::from_iter(failure.map(|cause| Tone::Bad.of(cause)));
            }
            None => {}
        }
    }
    Ok(())
}
