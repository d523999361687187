//! Draws the model. It writes back only what depends on the size of the screen.

use std::borrow::Cow;

use crew_status::{
    Line, Page, Span, TaskReport, Tone, align, health_page, history_rows, summary_page, words,
};
use jiff::tz::TimeZone;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text;

use crate::feed::Detail;
use crate::footer::footer;
use crate::keys::HELP;
use crate::model::{Body, Model, Prompt, Tab};
use crate::rows::Row;
use crate::wrap::wrap;

/// From this width on, the detail pane stands beside the list.
const WIDE: u16 = 160;

struct Canvas<'a, 'b> {
    frame: &'a mut Frame<'b>,
    colour: bool,
}

impl Canvas<'_, '_> {
    fn style(&self, tone: Tone) -> Style {
        let colour = match tone {
            Tone::Plain => return Style::new(),
            Tone::Strong => return Style::new().bold(),
            Tone::Dim => return Style::new().dim(),
            _ if !self.colour => return Style::new(),
            Tone::Good => Color::Green,
            Tone::Warning => Color::Yellow,
            Tone::Bad => Color::Red,
            Tone::Command => Color::Cyan,
        };
        Style::new().fg(colour)
    }

    fn lines<'l>(&mut self, area: Rect, lines: impl IntoIterator<Item = &'l Line>) {
        for (row, line) in area.rows().zip(lines) {
            let spans =
                (line.iter()).map(|span| text::Span::styled(span.text(), self.style(span.tone)));
            let line = text::Line::from_iter(spans);
            self.frame.render_widget(line, row);
        }
    }

    /// A rule across the top of `area`, with words at either end.
    fn rule(&mut self, area: Rect, mut left: Line, right: Span) {
        left.insert(0, Tone::Dim.of("─ "));
        let used = left.iter().map(Span::width).sum::<usize>() + right.width() + 1;
        let rest = "─".repeat(usize::from(area.width).saturating_sub(used));
        left.extend([Tone::Dim.of(format!(" {rest}")), right]);
        self.lines(area, [&left]);
    }
}

pub(crate) fn draw(frame: &mut Frame, model: &mut Model, colour: bool) {
    let area = frame.area();
    let footer = footer(model, area.width.into());
    let heights = [Length(1), Fill(1), Length(1), Length(footer.len() as u16)];
    let [top, body, summary, bottom] = Layout::vertical(heights).areas(area);
    let canvas = &mut Canvas { frame, colour };
    canvas.lines(top, [&header(model)]);
    canvas.rule(summary, health(model), Span::default());
    canvas.lines(bottom, &footer);
    if model.body != Body::Split || model.shows_message() {
        return pane(canvas, model, body);
    }
    let (first, second) = if area.width >= WIDE {
        let halves = Layout::horizontal([Fill(11), Fill(9)]);
        halves.spacing(2).areas(body).into()
    } else {
        // The list takes what it needs, up to three fifths.
        let rows = model.rows();
        let needed = rows.len() + rows.chunk_by(|a, b| a.group() == b.group()).count();
        let height = needed
            .max(1)
            .min(usize::from(area.height.saturating_sub(3)) * 3 / 5);
        let parts = [Length(height as u16), Fill(1)];
        Layout::vertical(parts).areas(body).into()
    };
    list(canvas, model, first);
    pane(canvas, model, second);
}

fn header(model: &Model) -> Line {
    let mut line = vec![Tone::Strong.of("crew  ")];
    if let Some(failure) = &model.failure {
        line.push(Tone::Bad.of(failure));
        return line;
    }
    if !model.filter.is_empty() {
        line.push(Tone::Command.of(format!("/{} · ", model.filter)));
    }
    if model.has_runs() {
        line.extend(words::headline(&model.report));
    }
    let needy = model.report.runs.iter().filter(|run| !run.needs.is_empty());
    match needy.count() {
        0 => {}
        1 => line.push(Tone::Warning.of(" · 1 needs you")),
        many => line.push(Tone::Warning.of(format!(" · {many} need you"))),
    }
    // The queue is the last group, so it is often below the fold.
    match model.report.queue.tasks.len() {
        0 => {}
        queued => line.push(Tone::Plain.of(format!(" · {queued} queued"))),
    }
    line
}

/// The worst news comes first, since the line may be cut.
fn health(model: &Model) -> Line {
    let report = &model.report;
    let mut parts = Vec::new();
    let (sandbox_off, other_flags): (Vec<_>, Vec<_>) =
        (report.flags.iter()).partition(|flag| flag.kind == "sandbox-off");
    if !sandbox_off.is_empty() {
        parts.push(Tone::Bad.of("sandbox off"));
    }
    let source_warnings = report.sources.iter().flat_map(|source| &source.warnings);
    let warnings = other_flags.len() + source_warnings.count();
    if warnings > 0 {
        parts.push(Tone::Warning.of(format!("{} (w)", words::count(warnings, "warning"))));
    }
    if !model.has_tree() {
        parts.push(Tone::Dim.of("listing the sources…"));
    }
    parts.extend(report.sources.iter().map(|source| match source.error {
        Some(_) => Tone::Bad.of(format!("{} unavailable (w)", source.name)),
        None => {
            let health = words::health(source, report.generated_at);
            Tone::Dim.of(format!("{} {}", source.name, health.text()))
        }
    }));
    if report.watcher.is_some() {
        let restarting = report.actors.iter().any(|actor| actor.restarting);
        let tone = if restarting { Tone::Bad } else { Tone::Dim };
        parts.push(tone.of(format!("supervision: {}", words::supervision(report))));
    }
    parts.sort_by_key(|part| part.tone == Tone::Dim);
    let separated = parts
        .into_iter()
        .flat_map(|part| [Tone::Dim.of(" · "), part]);
    separated.skip(1).collect()
}

fn list(canvas: &mut Canvas, model: &mut Model, area: Rect) {
    let rows = model.rows();
    if rows.is_empty() {
        let why = match (
            model.has_runs() && model.has_tree(),
            model.filter.is_empty(),
        ) {
            (false, _) => "Looking…",
            (true, true) => "Nothing is running, and nothing is queued",
            (true, false) => "Nothing matches the filter; esc clears it",
        };
        return canvas.lines(area, [&vec![Tone::Dim.of(why)]]);
    }
    // Each line is a heading or the index of a row.
    let mut entries: Vec<Result<usize, String>> = Vec::new();
    let mut indexes = 0..;
    for group in rows.chunk_by(|a, b| a.group() == b.group()) {
        entries.push(Err(format!(
            "{} ({})",
            group[0].group().title(),
            group.len()
        )));
        entries.extend(indexes.by_ref().take(group.len()).map(Ok));
    }
    let height = usize::from(area.height).max(1);
    let selected = (entries.iter().position(|it| *it == Ok(model.position))).unwrap_or(0);
    // One line of context on either side, which also keeps the first heading in view.
    let offset = (model.list_offset.min(selected.saturating_sub(1)))
        .max((selected + 2).saturating_sub(height))
        .min(entries.len().saturating_sub(height))
        .min(selected);
    let shown = &entries[offset..entries.len().min(offset + height)];

    let width = usize::from(area.width);
    let mut cells: Vec<[Span; 5]> = (shown.iter().flatten())
        .map(|index| rows[*index].cells(&model.report, &model.landings))
        .collect();
    let widest = |column: usize| {
        cells
            .iter()
            .map(|row| row[column].width())
            .max()
            .unwrap_or(0)
    };
    let (task, state) = (widest(0).min(width / 4), widest(1));
    // Fixed, so that the columns do not shift as time passes.
    let age = if width >= 100 { 11 } else { 0 };
    let rest = width.saturating_sub(2 + task + 2 + state + 2 + age + age.min(2));
    let title = widest(3).min((rest * 9 / 20).max(rest.saturating_sub(widest(4) + 2)));
    let limits = [task, state, age, title, rest.saturating_sub(title + 2)];
    let mut cells = cells.drain(..);
    for (row, entry) in area.rows().zip(shown) {
        let is_selected = *entry == Ok(model.position);
        let mut line = Vec::new();
        match entry {
            Err(heading) => line.push(Tone::Strong.of(heading)),
            Ok(_) => {
                line.push(Tone::Strong.of(if is_selected { "▸ " } else { "  " }));
                let columns = cells.next().into_iter().flatten().zip(limits);
                for (mut cell, limit) in columns.filter(|(_, limit)| *limit > 0) {
                    cell = cell.cut(limit);
                    if is_selected {
                        cell.tone = Tone::Plain;
                    }
                    let padding = " ".repeat((limit + 2).saturating_sub(cell.width()));
                    line.extend([cell, Tone::Plain.of(padding)]);
                }
            }
        }
        canvas.lines(row, [&line]);
        if is_selected {
            canvas
                .frame
                .buffer_mut()
                .set_style(row, Style::new().reversed());
        }
    }
    model.list_offset = offset;
}

fn pane(canvas: &mut Canvas, model: &mut Model, area: Rect) {
    let [top, inside] = Layout::vertical([Length(1), Fill(1)]).areas(area);
    let (height, width) = (usize::from(inside.height), usize::from(inside.width));
    let message = model.prompt.as_ref().and_then(Prompt::message);
    let (title, lines) = match (message, model.body) {
        (Some((task, message)), _) => {
            let mut page = Page::default();
            page.block(0, Tone::Plain, message);
            let title = Tone::Strong.of(format!("Message to {task}"));
            (vec![title], wrapped(page.lines, width))
        }
        (None, Body::Landings) => (
            vec![Tone::Strong.of("Landings")],
            wrapped(model.landings.page(model.report.generated_at).lines, width),
        ),
        (None, Body::Help) => (vec![Tone::Strong.of("Keys")], wrapped(help(), width)),
        (None, Body::Health) => (
            vec![Tone::Strong.of("Warnings, sources and supervision")],
            wrapped(health_page(&model.report).lines, width),
        ),
        (None, Body::Split | Body::Zoomed) => (tabs(model), detail(model, width)),
    };
    let shows_task = matches!(model.body, Body::Split | Body::Zoomed) && model.subject().is_some();
    let last = lines.len().saturating_sub(height) as isize;
    let origin = match model.tab {
        Tab::Screen | Tab::History if shows_task && message.is_none() => last,
        _ => 0,
    };
    let first = (origin + model.scroll).clamp(0, last);
    let place = match last {
        0 => String::new(),
        _ => format!(
            " {}-{} of {}",
            first + 1,
            first as usize + height,
            lines.len()
        ),
    };
    canvas.rule(top, title, Tone::Dim.of(place));
    canvas.lines(inside, &lines[first as usize..]);
    (model.scroll, model.pane_height) = (first - origin, height);
}

fn wrapped(lines: Vec<Line>, width: usize) -> Cow<'static, [Line]> {
    lines.iter().flat_map(|line| wrap(line, width)).collect()
}

fn help() -> Vec<Line> {
    let row = |(keys, meaning)| vec![Tone::Command.of(keys), Tone::Plain.of(meaning)];
    align(HELP.map(row).to_vec())
}

fn tabs(model: &Model) -> Line {
    let (shown, available) = match model.subject() {
        Some(subject) => (subject.tab, &Tab::ALL[..]),
        None => (Tab::Summary, &[Tab::Summary][..]),
    };
    let tabs = available.iter().map(|&tab| match tab == shown {
        true => Tone::Strong.of(format!("[{}]", tab.title())),
        false => Tone::Dim.of(format!(" {} ", tab.title())),
    });
    let task = model.selected().filter(|_| model.body == Body::Zoomed);
    let task = task.map(|row| Tone::Strong.of(format!(" {}", row.task())));
    tabs.chain(task).collect()
}

fn detail(model: &Model, width: usize) -> Cow<'_, [Line]> {
    let Some(row) = model.selected() else {
        return Cow::default();
    };
    let conflicts = model
        .report
        .conflicts
        .iter()
        .filter(|it| it.involves(row.task()));
    let mut report = TaskReport {
        generated_at: model.report.generated_at,
        task_id: row.task().clone(),
        conflicts: conflicts.cloned().collect(),
        ..TaskReport::default()
    };
    match (row, model.detail()) {
        (_, Some(Detail::Text(Page { lines }))) => return Cow::Borrowed(lines),
        (_, Some(Detail::Task(task))) => report.run.clone_from(&task.run),
        (Row::Queued(queued), None) => report.queued = Some(queued.clone()),
        // What the list knows will do until the closer look arrives.
        (Row::Run(run), None) if model.tab == Tab::Summary || run.archived.is_some() => {
            report.run = Some(run.clone());
        }
        (Row::Run(_), None) => return Cow::Owned(vec![vec![Tone::Dim.of("Looking…")]]),
    }
    let history = report.run.as_ref().and_then(|run| run.history.as_ref());
    match history.filter(|_| model.tab == Tab::History) {
        Some(history) => wrapped(align(history_rows(history, &TimeZone::system())), width),
        None => wrapped(summary_page(&report).lines, width),
    }
}

#[cfg(test)]
mod tests {
    use crew_run::TaskId;
    use crew_status::Report;
    use crew_status::report::Run;
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;
    use crate::feed::Update;

    #[test]
    fn the_selection_stays_in_view_among_200_runs_and_no_size_breaks_the_drawing() {
        let run = |number| Run {
            task_id: TaskId(format!("s:{number}")),
            title: Some("修复 the login redirect".repeat(9)),
            ..Run::default()
        };
        let runs = (0..200).map(run).collect();
        let mut model = Model::default();
        model.apply(Update::Runs(Ok(Box::new(Report {
            runs,
            ..Report::default()
        }))));
        for (width, height) in [(0, 0), (1, 1), (3, 5), (20, 6), (80, 24), (200, 60)] {
            let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
            for (body, position) in [
                (Body::Help, 0),
                (Body::Zoomed, 0),
                (Body::Split, 199),
                (Body::Split, 7),
            ] {
                model.body = body;
                model.select(position);
                terminal
                    .draw(|frame| draw(frame, &mut model, true))
                    .unwrap();
                if body == Body::Split && width >= 80 {
                    let screen = terminal.backend().to_string();
                    assert!(screen.contains(&format!("▸ s:{position} ")), "{screen}");
                }
            }
        }
    }
}
