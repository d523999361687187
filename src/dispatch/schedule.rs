//! When a watcher begins a round. Events go in and commands come out, so time is a parameter.
//!
//! One round is undecided at a time. Whatever asks for a round meanwhile folds into one more.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::Slots;

/// A timed round does all that a refill does, so the greater of two stands for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RoundKind {
    /// Fills a slot or takes up a changed backlog. It lets no finished task run again.
    Refill,
    Timed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The watcher has started, or its config has changed.
    Configured,
    /// A backoff has ended, a usage limit has reset, or a hold was lifted.
    WaitEnded,
    /// The timer has fired, perhaps for a time that no longer counts.
    Woke,
    BacklogChanged,
    SlotFreed,
    LaunchEnded,
    /// The round that was begun last has made its decision.
    Decided,
    /// The listing of this source has ended.
    Listed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    BeginRound { kind: RoundKind, reconciles: bool },
    WakeAt(Instant),
}

/// How things stand when an event happens.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub now: Instant,
    pub poll_interval: Duration,
    pub slots: Slots,
}

#[derive(Debug, Default)]
pub struct Schedule {
    undecided: Option<RoundKind>,
    wanted: Option<RoundKind>,
    next_poll: Option<Instant>,
    has_polled: bool,
    has_freed_slot: bool,
    listings: HashMap<String, ListingAge>,
}

/// Of a listing that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ListingAge {
    Current,
    /// A slot was freed, or a backlog changed, after it began.
    Outdated,
    /// It is outdated, and a round has had to go without its source.
    Missed,
}

impl Schedule {
    pub fn step(&mut self, event: Event, moment: Moment) -> Vec<Command> {
        let mut commands = Vec::new();
        match event {
            Event::Configured | Event::WaitEnded => self.want(RoundKind::Timed),
            Event::Woke => {
                if self.next_poll.take_if(|due| *due <= moment.now).is_some() {
                    self.want(RoundKind::Timed);
                }
            }
            Event::BacklogChanged => {
                self.outdate_listings();
                self.want(RoundKind::Refill);
            }
            Event::SlotFreed => {
                self.outdate_listings();
                self.has_freed_slot = true;
            }
            Event::LaunchEnded => {}
            Event::Decided => {
                if self.undecided.take() == Some(RoundKind::Timed) {
                    self.has_polled = true;
                    // An interval too long to add never comes round.
                    self.next_poll = moment.now.checked_add(moment.poll_interval);
                    commands.extend(self.next_poll.map(Command::WakeAt));
                }
            }
            // This outdates no other listing, or two slow sources would keep each other going.
            Event::Listed(source) => {
                if self.listings.remove(&source) == Some(ListingAge::Missed) {
                    self.want(RoundKind::Refill);
                }
            }
        }
        commands.extend(self.begin_round(moment.slots));
        commands
    }

    /// False while the source's last listing is under way: one that hangs gets no second call.
    pub fn begin_listing(&mut self, source: &str) -> bool {
        let Some(age) = self.listings.get_mut(source) else {
            self.listings.insert(source.into(), ListingAge::Current);
            return true;
        };
        if *age == ListingAge::Outdated {
            *age = ListingAge::Missed;
        }
        false
    }

    fn want(&mut self, kind: RoundKind) {
        self.wanted = self.wanted.max(Some(kind));
    }

    fn outdate_listings(&mut self) {
        for age in self.listings.values_mut() {
            if *age == ListingAge::Current {
                *age = ListingAge::Outdated;
            }
        }
    }

    fn begin_round(&mut self, slots: Slots) -> Option<Command> {
        if self.undecided.is_some() {
            return None;
        }
        // A freed slot waits for the launches only if they have taken every slot.
        if self.has_freed_slot && (slots.launching == 0 || slots.free() > 0) {
            self.want(RoundKind::Refill);
        }
        let kind = self.wanted.take()?;
        (self.undecided, self.has_freed_slot) = (Some(kind), false);
        let reconciles = !self.has_polled;
        Some(Command::BeginRound { kind, reconciles })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Command::{BeginRound, WakeAt};
    use super::RoundKind::{Refill, Timed};
    use super::*;

    const INTERVAL: Duration = Duration::from_secs(60);

    struct Watcher {
        schedule: Schedule,
        moment: Moment,
    }

    impl Watcher {
        fn new() -> Self {
            let moment = Moment {
                now: Instant::now(),
                poll_interval: INTERVAL,
                slots: Slots::count([], [], 1),
            };
            let schedule = Schedule::default();
            Self { schedule, moment }
        }

        fn after_its_first_poll() -> Self {
            let mut watcher = Self::new();
            watcher.hears(Event::Configured);
            watcher.hears(Event::Decided);
            watcher
        }

        fn hears(&mut self, event: Event) -> Vec<Command> {
            self.schedule.step(event, self.moment)
        }
    }

    fn round(kind: RoundKind) -> Command {
        let reconciles = false;
        BeginRound { kind, reconciles }
    }

    #[test]
    fn the_first_round_reconciles_and_the_interval_runs_from_its_decision() {
        let mut watcher = Watcher::new();
        let (kind, reconciles) = (Timed, true);
        assert_eq!(
            watcher.hears(Event::Configured),
            [BeginRound { kind, reconciles }]
        );

        watcher.moment.now += 5 * INTERVAL;
        let due = watcher.moment.now + INTERVAL;
        assert_eq!(watcher.hears(Event::Decided), [WakeAt(due)]);
        assert_eq!(watcher.hears(Event::Woke), []);
        watcher.moment.now = due;
        assert_eq!(watcher.hears(Event::Woke), [round(Timed)]);
    }

    #[test]
    fn requests_during_a_round_fold_into_one_of_the_greater_kind() {
        let mut watcher = Watcher::after_its_first_poll();
        assert_eq!(watcher.hears(Event::BacklogChanged), [round(Refill)]);
        for event in [Event::Configured, Event::BacklogChanged, Event::SlotFreed] {
            assert_eq!(watcher.hears(event), []);
        }
        assert_eq!(watcher.hears(Event::Decided), [round(Timed)]);
        assert!(matches!(watcher.hears(Event::Decided)[..], [WakeAt(_)]));
    }

    #[test]
    fn a_freed_slot_waits_only_for_launches_that_fill_every_slot() {
        let mut watcher = Watcher::after_its_first_poll();
        let task = crew_run::TaskId::new("s", "1");
        watcher.moment.slots = Slots::count([], [&task], 1);
        assert_eq!(watcher.hears(Event::SlotFreed), []);
        watcher.moment.slots = Slots::count([], [], 1);
        assert_eq!(watcher.hears(Event::LaunchEnded), [round(Refill)]);

        watcher.hears(Event::Decided);
        watcher.moment.slots = Slots::count([], [&task], 2);
        assert_eq!(watcher.hears(Event::SlotFreed), [round(Refill)]);
    }

    #[test]
    fn two_slow_sources_are_each_made_up_for_once() {
        let mut watcher = Watcher::after_its_first_poll();
        let list = |watcher: &mut Watcher| {
            let begun = ["a", "b"].map(|source| watcher.schedule.begin_listing(source));
            watcher.hears(Event::Decided);
            begun
        };
        let ended = |source: &str| Event::Listed(source.into());
        assert_eq!(list(&mut watcher), [true, true]);
        watcher.hears(Event::SlotFreed);
        assert_eq!(list(&mut watcher), [false, false]);

        assert_eq!(watcher.hears(ended("a")), [round(Refill)]);
        assert_eq!(list(&mut watcher), [true, false]);
        assert_eq!(watcher.hears(ended("b")), [round(Refill)]);
        assert_eq!(list(&mut watcher), [false, true]);

        assert_eq!(watcher.hears(ended("a")), []);
        assert_eq!(watcher.hears(ended("b")), []);
    }

    fn any_step() -> impl Strategy<Value = (Event, u64, usize, usize)> {
        let event = prop::sample::select(vec![
            Event::Configured,
            Event::Woke,
            Event::BacklogChanged,
            Event::SlotFreed,
            Event::LaunchEnded,
            Event::Decided,
            Event::Decided,
            Event::Listed("a".into()),
        ]);
        (event, 0..90_u64, 0..3_usize, 0..2_usize)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn rounds_never_overlap_no_request_is_lost_and_polling_never_stops(
            steps in prop::collection::vec(any_step(), 0..60),
        ) {
            let mut watcher = Watcher::after_its_first_poll();
            let (mut is_undecided, mut is_owed) = (false, false);
            let mut timer = Some(watcher.moment.now + INTERVAL);
            // The ending lets every launch and round finish.
            let ending = [Event::LaunchEnded].into_iter().chain(vec![Event::Decided; 3]);
            for (event, seconds, running, launching) in steps.into_iter().chain(ending.map(|it| (it, 0, 0, 0))) {
                watcher.moment.now += Duration::from_secs(seconds);
                watcher.moment.slots = Slots { used: running + launching, maximum: 2, launching, parked: 0 };
                match event {
                    Event::Decided => is_undecided = false,
                    Event::Woke => is_owed |= timer.take_if(|at| *at <= watcher.moment.now).is_some(),
                    Event::LaunchEnded | Event::Listed(_) => {}
                    _ => is_owed = true,
                }
                for command in watcher.hears(event) {
                    match command {
                        WakeAt(at) => timer = Some(at),
                        BeginRound { .. } => {
                            prop_assert!(!is_undecided);
                            (is_undecided, is_owed) = (true, false);
                            watcher.schedule.begin_listing("a");
                        }
                    }
                }
            }
            prop_assert!(!is_owed && !is_undecided);
            prop_assert!(timer.is_some());
        }
    }
}
