//! The night as a picture: a lane for each task.

use std::collections::BTreeMap;

use crew_protocol::Usage;
use crew_run::Stretch;
use crew_status::{Lane, words};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};

use super::layout::{Place, layout};
use super::{Page, brief_count, cost, empty, line, task_address};
use crate::site::Site;

const PERIODS: [(usize, &str); 3] = [(3, "3 hours"), (24, "24 hours"), (168, "7 days")];
const USUAL_HOURS: usize = 24;
const MOST_TICKS: i64 = 5;
const TICK_MINUTES: [i64; 11] = [1, 2, 5, 10, 15, 30, 60, 120, 360, 720, 2880];

/// Each with its class, and its word.
const STRETCHES: [(Stretch, &str, &str); 10] = [
    (Stretch::Waiting, "waiting", "waiting"),
    (Stretch::Working, "working", "working"),
    (Stretch::Nudged, "nudged", "nudged"),
    (Stretch::Verifying, "verifying", "verifying"),
    (Stretch::Parked, "parked", "parked"),
    (Stretch::Paused, "paused", "paused"),
    (Stretch::Delivered, "delivered", "in review"),
    (Stretch::Landed, "landed", "landed"),
    (Stretch::Failed, "failed", "failed"),
    (Stretch::Stopped, "stopped", "stopped"),
];

/// The time that the picture covers.
#[derive(Clone, Copy)]
struct Period {
    start: Timestamp,
    end: Timestamp,
}

#[derive(Debug, PartialEq)]
struct Bar {
    stretch: Stretch,
    start: Timestamp,
    end: Timestamp,
}

pub fn night(site: &Site, hours: Option<usize>) -> Page {
    let hours = hours.filter(|it| PERIODS.iter().any(|period| period.0 == *it));
    let (hours, now) = (hours.unwrap_or(USUAL_HOURS), Timestamp::now());
    let since = now - SignedDuration::from_hours(hours as i64);
    let (report, lanes) = (site.report()?, site.inspector().lanes(since)?);
    let first = lanes
        .iter()
        .filter_map(|lane| lane.marks.first())
        .map(|it| it.at)
        .min();
    let start = first
        .unwrap_or(since)
        .clamp(since, now - SignedDuration::from_secs(10));
    let (period, zone) = (Period { start, end: now }, TimeZone::system());
    let ticks = period.ticks(&zone);
    let most_tokens = lanes
        .iter()
        .map(|it| it.usage.tokens())
        .max()
        .unwrap_or(0)
        .max(1);
    let content = html! {
        div.heading {
            h1 { "The night" }
            nav.segments aria-label="Period" {
                @for (length, name) in PERIODS {
                    a href={ "night?hours=" (length) } aria-current=[(length == hours).then_some("page")] { (name) }
                }
            }
        }
        div #night data-live {
            @if lanes.is_empty() {
                (empty("Nothing ran in this time", html! { "Choose a longer period, or leave " code { "crew start --watch" } " running tonight." }))
            } @else {
                (totals(&lanes))
                div.card.timeline {
                    div.lane.axis aria-hidden="true" {
                        span {}
                        svg { @for (at, label) in &ticks { text x=(period.place(*at)) y="14" { (label) } } }
                        span.tokens { "tokens" }
                    }
                    @for lane in &lanes { (draw(lane, period, &ticks, most_tokens, &zone)) }
                }
                ul.legend {
                    @for (stretch, class, word) in STRETCHES {
                        li { svg aria-hidden="true" { (shape(stretch, class, if stretch.is_an_end() { "50%" } else { "0%" }, "100%", "")) } (word) }
                    }
                }
            }
        }
    };
    Ok(layout(
        site,
        Some(&report),
        Place::Night,
        "The night",
        content,
    ))
}

fn totals(lanes: &[Lane]) -> Markup {
    let at = |stretches: &[Stretch]| {
        let last = lanes.iter().filter_map(|lane| lane.marks.last());
        last.filter(|it| stretches.contains(&it.stretch))
            .count()
            .to_string()
    };
    let usage: Usage = lanes.iter().map(|lane| lane.usage).sum();
    let dollars = usage.dollars.map(|it| format!(", ${:.2}", f64::from(it)));
    html! {
        dl.totals {
            @for (label, figure) in [
                ("tasks".to_owned(), lanes.len().to_string()),
                ("in review".into(), at(&[Stretch::Delivered])),
                ("landed".into(), at(&[Stretch::Landed])),
                ("parked or failed".into(), at(&[Stretch::Parked, Stretch::Failed])),
                (format!("tokens{}", dollars.unwrap_or_default()), brief_count(usage.tokens())),
            ] { div.card { dt { (label) } dd { (figure) } } }
        }
    }
}

fn draw(
    lane: &Lane,
    period: Period,
    ticks: &[(Timestamp, String)],
    most_tokens: u64,
    zone: &TimeZone,
) -> Markup {
    let (bars, tokens) = (bars(lane, period), lane.usage.tokens());
    let account = account(&bars);
    html! {
        a.lane href=(task_address(lane.task_id.as_str())) id={ "lane-" (lane.task_id) } {
            span.name { span.title { (line(&lane.title)) } span.meta { (account) } }
            svg.track aria-hidden="true" {
                @for (at, _) in ticks { line x1=(period.place(*at)) x2=(period.place(*at)) y1="0" y2="100%" {} }
                @for Bar { stretch, start, end } in &bars {
                    @let (class, word) = names(*stretch);
                    @let title = format!("{word} from {}", words::time_of_day(*start, zone));
                    (shape(*stretch, class, &period.place(*start), &period.share(*start, *end), &title))
                }
            }
            span.tokens title=(cost(&lane.usage)) {
                @if tokens > 0 {
                    (brief_count(tokens))
                    svg aria-hidden="true" { rect width={ (format!("{:.1}", tokens as f64 * 100.0 / most_tokens as f64)) "%" } height="100%" {} }
                } @else { "–" }
            }
        }
    }
}

/// Waiting of any kind is thin, so that the picture reads without its colours too.
fn shape(stretch: Stretch, class: &str, x: &str, width: &str, title: &str) -> Markup {
    let (y, height) = match stretch {
        Stretch::Waiting | Stretch::Delivered => ("42%", "16%"),
        Stretch::Parked | Stretch::Paused => ("33%", "34%"),
        _ => ("18%", "64%"),
    };
    html! {
        @if stretch.is_an_end() { circle class=(class) cx=(x) cy="50%" r="6" { title { (title) } } }
        @else { rect class=(class) x=(x) y=(y) width=(width) height=(height) rx="2" { title { (title) } } }
    }
}

fn names(stretch: Stretch) -> (&'static str, &'static str) {
    let found = STRETCHES.iter().find(|it| it.0 == stretch);
    found.map_or(("", ""), |it| (it.1, it.2))
}

/// The lane's stretches, cut to the period.
fn bars(lane: &Lane, period: Period) -> Vec<Bar> {
    let ends = lane.marks.iter().skip(1).map(|it| it.at);
    let ends = ends.chain([lane.removed_at.unwrap_or(period.end)]);
    let bar = |(mark, end): (&crew_run::Mark, Timestamp)| {
        let end = if mark.stretch.is_an_end() {
            mark.at
        } else {
            end.max(mark.at)
        };
        let [start, end_within] = [mark.at, end].map(|it| it.clamp(period.start, period.end));
        (end >= period.start).then_some(Bar {
            stretch: mark.stretch,
            start,
            end: end_within,
        })
    };
    lane.marks.iter().zip(ends).filter_map(bar).collect()
}

/// The picture in words: where the task stands, and how long it has worked.
fn account(bars: &[Bar]) -> String {
    let mut times = BTreeMap::<Stretch, SignedDuration>::new();
    for bar in bars {
        let stretch = if bar.stretch == Stretch::Nudged {
            Stretch::Working
        } else {
            bar.stretch
        };
        *times.entry(stretch).or_default() += bar.end.duration_since(bar.start);
    }
    let worked = times.get(&Stretch::Working).map(|time| {
        format!(
            "worked {}",
            words::age(Timestamp::UNIX_EPOCH, Timestamp::UNIX_EPOCH + *time)
        )
    });
    let now = bars.last().map(|bar| names(bar.stretch).1.to_owned());
    Vec::from_iter(now.into_iter().chain(worked)).join(" · ")
}

impl Period {
    fn place(self, at: Timestamp) -> String {
        self.share(self.start, at)
    }

    fn share(self, start: Timestamp, end: Timestamp) -> String {
        let whole = self.end.duration_since(self.start).as_secs_f64();
        format!(
            "{:.2}%",
            end.duration_since(start).as_secs_f64() * 100.0 / whole
        )
    }

    /// At round times of the local day, and clear of the edges, where a label would be cut.
    fn ticks(self, zone: &TimeZone) -> Vec<(Timestamp, String)> {
        let length = self.end.duration_since(self.start).as_secs();
        let mut steps = TICK_MINUTES.into_iter().map(|minutes| minutes * 60);
        let step = steps
            .find(|step| length <= step * MOST_TICKS)
            .unwrap_or(length);
        let (offset, margin) = (i64::from(zone.to_offset(self.start).seconds()), length / 20);
        let first = (self.start.as_second() + margin + offset) / step * step + step - offset;
        let seconds = (first..self.end.as_second() - margin).step_by(step as usize);
        let format = if length > 86_400 { "%a %H:%M" } else { "%H:%M" };
        let tick = |at: Timestamp| {
            (
                at,
                at.to_zoned_datetime(zone.clone())
                    .strftime(format)
                    .to_string(),
            )
        };
        seconds.flat_map(Timestamp::from_second).map(tick).collect()
    }
}

#[cfg(test)]
mod tests {
    use crew_run::Mark;

    use super::*;

    fn minute(count: i64) -> Timestamp {
        Timestamp::from_second(count * 60).unwrap()
    }

    #[test]
    fn a_lane_is_cut_to_the_period_and_stops_at_its_end() {
        let marks = [
            (0, Stretch::Waiting),
            (5, Stretch::Working),
            (20, Stretch::Nudged),
            (30, Stretch::Landed),
        ];
        let lane = Lane {
            task_id: Default::default(),
            title: String::new(),
            marks: marks
                .map(|(at, stretch)| Mark {
                    at: minute(at),
                    stretch,
                })
                .into(),
            removed_at: None,
            usage: Usage::default(),
        };
        let bars = bars(
            &lane,
            Period {
                start: minute(10),
                end: minute(60),
            },
        );
        let times = Vec::from_iter(bars.iter().map(|it| [it.start, it.end]));
        assert_eq!(
            times,
            [[10, 20], [20, 30], [30, 30]].map(|it| it.map(minute))
        );
        assert_eq!(account(&bars), "landed · worked 20 minutes");
    }

    #[test]
    fn ticks_fall_on_round_local_times() {
        let zone = TimeZone::fixed(jiff::tz::Offset::from_seconds(19_800).unwrap());
        let ticks = Period {
            start: minute(1000),
            end: minute(1540),
        }
        .ticks(&zone);
        assert_eq!(
            Vec::from_iter(ticks.iter().map(|it| &*it.1)),
            ["00:00", "02:00", "04:00", "06:00"]
        );
    }
}
