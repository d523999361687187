//! Names the parts of a line of code, for the style sheet to colour.

use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxReference, SyntaxSet};

use crate::patch::{Kind, Line};

/// A longer line is generated, and a grammar can take seconds over one.
const LONGEST_LINE: usize = 1_000;
/// The lines that are left after this go out plain.
const TIME_LIMIT: Duration = Duration::from_secs(2);

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_no_newlines);

/// The first that fits a scope counts.
static CLASSES: LazyLock<Vec<(Scope, &str)>> = LazyLock::new(|| {
    let classes = [
        ("comment", "comment"),
        ("string", "string"),
        ("constant", "constant"),
        ("keyword.operator", ""),
        ("keyword", "keyword"),
        ("storage", "keyword"),
        ("markup.heading", "keyword"),
        ("entity.name.tag", "keyword"),
        ("entity", "name"),
        ("variable.function", "name"),
        ("support", "constant"),
    ];
    let scope = |(name, class)| Some((Scope::new(name).ok()?, class));
    classes.into_iter().filter_map(scope).collect()
});

/// Each piece of a line, with its class or with none.
pub type Pieces<'a> = Vec<(&'static str, &'a str)>;

/// The file before the change and the file after it are read side by side, each from its hunk's start.
pub fn colour<'a>(path: &str, lines: &'a [Line]) -> Vec<Pieces<'a>> {
    let path = Path::new(path);
    let mut names = [path.file_name(), path.extension()].into_iter().flatten();
    let syntax = names.find_map(|name| SYNTAXES.find_syntax_by_extension(name.to_str()?));
    let (began, mut sides) = (
        Instant::now(),
        syntax.map(|it| [Reader::new(it), Reader::new(it)]),
    );
    let colour_line = |line: &'a Line| {
        let [old, new] = sides.as_mut().filter(|_| began.elapsed() < TIME_LIMIT)?;
        match line.kind {
            Kind::Heading => {
                sides = syntax.map(|it| [Reader::new(it), Reader::new(it)]);
                None
            }
            Kind::Removed => old.read(&line.text),
            Kind::Added => new.read(&line.text),
            Kind::Same => old.read(&line.text).and(new.read(&line.text)),
        }
    };
    let coloured = lines.iter().map(colour_line).zip(lines);
    coloured
        .map(|(pieces, line)| pieces.unwrap_or(vec![("", &line.text)]))
        .collect()
}

struct Reader(ParseState, ScopeStack);

impl Reader {
    fn new(syntax: &SyntaxReference) -> Self {
        Self(ParseState::new(syntax), ScopeStack::new())
    }

    fn read<'a>(&mut self, text: &'a str) -> Option<Pieces<'a>> {
        if text.len() > LONGEST_LINE {
            return None;
        }
        let operations = self.0.parse_line(text, &SYNTAXES).ok()?;
        let (mut pieces, mut end) = (Vec::<(&str, std::ops::Range<usize>)>::new(), 0);
        for (piece, operation) in ScopeRegionIterator::new(&operations, text) {
            self.1.apply(operation).ok()?;
            let class_of = |scope: &Scope| CLASSES.iter().find(|it| it.0.is_prefix_of(*scope));
            let class = self
                .1
                .as_slice()
                .iter()
                .rev()
                .find_map(class_of)
                .map_or("", |it| it.1);
            let start = end;
            end += piece.len();
            match pieces.last_mut() {
                Some((last, range)) if *last == class || piece.is_empty() => range.end = end,
                _ => pieces.push((class, start..end)),
            }
        }
        // What is shown must be the whole line, whatever the grammar made of it.
        let pieces = pieces
            .into_iter()
            .map(|(class, range)| Some((class, text.get(range)?)));
        pieces.collect::<Option<_>>().filter(|_| end == text.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_side_of_a_change_is_read_by_itself_and_no_text_is_lost() {
        let patch = crate::patch::parse(
            b"diff --git a/a.ts b/a.ts\n@@ -1 +1,2 @@\n-/* begun\n+const x = \"<b>\"; // \xc3\xa9\n+\n",
        );
        let lines = &patch.files[0].lines;
        let coloured = colour("web/a.ts", lines);
        assert!(coloured[1].contains(&("comment", "/* begun")));
        assert!(
            coloured[2].contains(&("keyword", "const"))
                && coloured[2].contains(&("string", "\"<b>\""))
        );
        for (pieces, line) in coloured.iter().zip(lines) {
            assert_eq!(String::from_iter(pieces.iter().map(|it| it.1)), line.text);
        }
        assert_eq!(colour("notes.unknown", lines)[2].len(), 1);
    }
}
