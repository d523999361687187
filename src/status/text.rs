//! Styled lines, which plain commands print and the dashboard draws.
//!
//! A span cannot be made without neutralising its control characters, so no view can forget to.

use console::Style;
use crew_logging::{printable, printable_lines};
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Strong,
    Dim,
    Good,
    Warning,
    Bad,
    /// Something to type.
    Command,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Span {
    text: String,
    pub tone: Tone,
}

pub type Line = Vec<Span>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Page {
    pub lines: Vec<Line>,
}

impl Tone {
    pub fn of(self, text: impl ToString) -> Span {
        Span {
            text: printable(&text.to_string()),
            tone: self,
        }
    }

    fn style(self) -> Style {
        let style = Style::new();
        match self {
            Self::Plain => style,
            Self::Strong => style.bold(),
            Self::Dim => style.dim(),
            Self::Good => style.green(),
            Self::Warning => style.yellow(),
            Self::Bad => style.red(),
            Self::Command => style.cyan(),
        }
    }
}

impl Span {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn width(&self) -> usize {
        self.text.width()
    }

    /// Ends in `…` if it had to be cut.
    pub fn cut(mut self, width: usize) -> Self {
        if self.width() > width {
            self.text = console::truncate_str(&self.text, width, "…").into_owned();
        }
        self
    }
}

pub(crate) fn gap(width: usize) -> Span {
    Tone::Plain.of(" ".repeat(width))
}

/// Each row as a line, with every column but a row's last padded to the widest.
pub fn align(rows: Vec<Vec<Span>>) -> Vec<Line> {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(&row[..row.len().saturating_sub(1)]) {
            *width = cell.width().max(*width);
        }
    }
    let pad = |row: Vec<Span>| {
        let mut line = Vec::new();
        let mut owed = 0;
        for (cell, width) in row.into_iter().zip(&widths) {
            let padding = width.saturating_sub(cell.width()) + 2;
            if cell.width() > 0 {
                line.extend([gap(std::mem::take(&mut owed)), cell]);
            }
            // A column that is empty in every row takes no room.
            if *width > 0 {
                owed += padding;
            }
        }
        line
    };
    rows.into_iter().map(pad).collect()
}

impl Page {
    pub fn line(&mut self, indent: usize, spans: impl IntoIterator<Item = Span>) {
        let line = std::iter::once(gap(indent)).chain(spans);
        self.lines.push(line.collect());
    }

    /// Text of any number of lines.
    pub fn block(&mut self, indent: usize, tone: Tone, text: &str) {
        for line in printable_lines(text.trim_end()).lines() {
            self.line(indent, [tone.of(line.trim_end())]);
        }
    }

    pub fn table(&mut self, indent: usize, rows: Vec<Vec<Span>>) {
        for line in align(rows) {
            self.line(indent, line);
        }
    }

    pub fn heading(&mut self, title: &str, note: Option<String>) {
        if !self.lines.is_empty() {
            self.lines.push(Line::new());
        }
        let note = note.map(|note| Tone::Dim.of(format!(" ({note})")));
        self.line(0, std::iter::once(Tone::Strong.of(title)).chain(note));
    }

    pub fn render(&self, colour: bool) -> String {
        let mut text = String::new();
        for line in &self.lines {
            for span in line {
                let style = span.tone.style().force_styling(colour);
                text += &style.apply_to(&span.text).to_string();
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_align_by_display_width_and_colour_is_optional() {
        let mut page = Page::default();
        let row = |cells: [&str; 3]| cells.map(|cell| Tone::Bad.of(cell)).to_vec();
        page.table(1, vec![row(["修复", "a", ""]), row(["x", "", "\u{1b}[H"])]);
        assert_eq!(page.render(false), " 修复  a\n x        �[H\n");
        assert!(page.render(true).contains("\u{1b}[31m修复"));
    }
}
