//! `t:` holds a line until a time, and `rec:` writes its next occurrence. Times are local.

use jiff::Span;
use jiff::civil::{DateTime, Time, Weekday};

use super::line::Line;

pub fn time(line: &Line, key: &str) -> Result<Option<DateTime>, String> {
    let parse = |value: &str| {
        value.parse().map_err(|_| {
            format!("{key}:{value} is not a date; write {key}:2030-01-31 or {key}:2030-01-31T09:00")
        })
    };
    line.tag(key).map(parse).transpose()
}

#[derive(Clone, Copy)]
enum Step {
    Calendar(Span),
    /// This many days from Monday to Friday.
    BusinessDays(usize),
}

pub struct Recurrence {
    step: Step,
    /// With `+`, occurrences keep to the schedule however late the last one was finished.
    strict: bool,
    threshold: Option<DateTime>,
    due: Option<DateTime>,
}

impl Recurrence {
    pub fn of(line: &Line) -> Result<Option<Self>, String> {
        let Some(rule) = line.tag("rec") else {
            return Ok(None);
        };
        let step = step(rule).ok_or_else(|| {
            format!(
                "rec:{rule} is not an interval; write a number and h, d, b, w, m or y, as in rec:2w"
            )
        })?;
        Ok(Some(Self {
            step,
            strict: rule.starts_with('+'),
            threshold: time(line, "t")?,
            due: time(line, "due")?,
        }))
    }

    /// Moves the line's dates on, and returns its new threshold. There is always one, and it is in
    /// the future: otherwise the next occurrence would start at once, for ever.
    pub fn advance(&self, line: &mut Line, now: DateTime) -> Option<DateTime> {
        let hourly = matches!(self.step, Step::Calendar(span) if span.get_hours() != 0);
        let finished = if hourly { now } else { now.start_of_day() };
        let due = self.due.map(|due| if self.strict { due } else { finished });
        let start = match self.threshold {
            Some(threshold) if self.strict || !hourly => threshold,
            _ => due.unwrap_or(finished),
        };
        let threshold = self.first_after(start, now)?;
        line.set("t", &written(threshold));
        if let Some(due) = due {
            line.set("due", &self.first_after(due, now)?.date().to_string());
        }
        Some(threshold)
    }

    fn first_after(&self, start: DateTime, now: DateTime) -> Option<DateTime> {
        let is_ahead = |time: &DateTime| *time > now;
        match self.step {
            Step::Calendar(span) => start.series(span).skip(1).find(is_ahead),
            Step::BusinessDays(count) => (start.series(Span::new().days(1)).skip(1))
                .filter(|day| !matches!(day.weekday(), Weekday::Saturday | Weekday::Sunday))
                .skip(count - 1)
                .step_by(count)
                .find(is_ahead),
        }
    }
}

pub fn is_interval(rule: &str) -> bool {
    step(rule).is_some()
}

fn step(rule: &str) -> Option<Step> {
    let interval = rule.strip_prefix('+').unwrap_or(rule);
    let (count, unit) = interval.split_at_checked(interval.len().checked_sub(1)?)?;
    let count: u16 = match count {
        "" => 1,
        _ => count
            .parse()
            .ok()
            .filter(|count| (1..1000).contains(count))?,
    };
    let (span, length) = (Span::new(), i64::from(count));
    Some(Step::Calendar(match unit.to_ascii_lowercase().as_str() {
        "b" => return Some(Step::BusinessDays(count.into())),
        "h" => span.hours(length),
        "d" => span.days(length),
        "w" => span.weeks(length),
        "m" => span.months(length),
        "y" => span.years(length),
        _ => return None,
    }))
}

fn written(time: DateTime) -> String {
    if time.time() == Time::midnight() {
        time.date().to_string()
    } else {
        time.strftime("%Y-%m-%dT%H:%M").to_string()
    }
}

/// The id of the occurrence at `threshold`: the old id with that date in it.
pub fn next_id(id: &str, threshold: DateTime, is_taken: impl Fn(&str) -> bool) -> String {
    let date = threshold.strftime("%Y%m%d").to_string();
    let dated = crew_bundle::pattern(r"\d{8}(-\d{3}$)?");
    let base = if dated.is_match(id) {
        dated.replace(id, date).into_owned()
    } else {
        format!("{id}-{date}")
    };
    let mut candidate = base.clone();
    let mut number = 1;
    while is_taken(&candidate) {
        number += 1;
        candidate = format!("{base}-{number:03}");
    }
    candidate
}
