//! Reads git's patch into files and numbered lines. An agent wrote it, so no shape of it is an error.

use crew_logging::printable;
use sha2::{Digest, Sha256};

pub struct Patch {
    pub digest: String,
    pub files: Vec<File>,
}

#[derive(Debug, Default)]
pub struct File {
    pub path: String,
    /// What git says besides the lines, such as that it is new.
    pub notes: Vec<String>,
    pub lines: Vec<Line>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Line {
    pub kind: Kind,
    /// In the file before the change, and after it.
    pub old: u64,
    pub new: u64,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The heading of a hunk, or a remark of git's.
    Heading,
    Same,
    Added,
    Removed,
}

impl File {
    pub fn count(&self, kind: Kind) -> usize {
        self.lines.iter().filter(|line| line.kind == kind).count()
    }

    /// Where every line ends in CR LF, marking each would only hide the change.
    fn drop_uniform_line_ends(&mut self) {
        let mut code = Vec::from_iter(self.lines.iter_mut().filter(|it| it.kind != Kind::Heading));
        if code.iter().all(|it| it.text.ends_with('␍')) {
            code.iter_mut().for_each(|it| _ = it.text.pop());
        }
    }

    fn read_header(&mut self, line: &str) {
        let after = |start| line.strip_prefix(start);
        let note = match line {
            _ if let Some(path) = after("+++ ").filter(|it| *it != "/dev/null") => {
                return self.path = without_side(path);
            }
            _ if let Some(path) = after("rename from ") => {
                format!("renamed from {}", unquoted(path))
            }
            _ if let Some(mode) = after("new mode ") => format!("mode {mode}"),
            _ if let Some(mode) = after("new file mode ") => match mode {
                "100755" => "new, executable".into(),
                "120000" => "new link".into(),
                "160000" => "new submodule".into(),
                _ => "new".into(),
            },
            _ if line.starts_with("deleted file") => "deleted".into(),
            _ if line.starts_with("Binary files") || line == "GIT binary patch" => "binary".into(),
            _ => return,
        };
        self.notes.push(note);
    }
}

pub fn parse(bytes: &[u8]) -> Patch {
    let mut files: Vec<File> = Vec::new();
    let (mut old, mut new) = (0, 0);
    for line in String::from_utf8_lossy(bytes).split_terminator('\n') {
        // Every line of a file's contents begins with a sign or a space, so none can pass for this.
        if let Some(paths) = line.strip_prefix("diff --git ") {
            files.push(File {
                path: second_path(paths),
                ..File::default()
            });
            continue;
        }
        let Some(file) = files.last_mut() else {
            continue;
        };
        let (kind, text) = match line.split_at_checked(1).unwrap_or_default() {
            ("@", _) => {
                (old, new) = (start_of(line, '-'), start_of(line, '+'));
                (Kind::Heading, line)
            }
            _ if file.lines.is_empty() => {
                file.read_header(&printable(line.trim_end_matches('\t')));
                continue;
            }
            ("+", text) => (Kind::Added, text),
            ("-", text) => (Kind::Removed, text),
            ("\\", text) => (Kind::Heading, text),
            (_, text) => (Kind::Same, text),
        };
        let text = visible(text);
        file.lines.push(Line {
            kind,
            old,
            new,
            text,
        });
        old += u64::from(matches!(kind, Kind::Same | Kind::Removed));
        new += u64::from(matches!(kind, Kind::Same | Kind::Added));
    }
    files.iter_mut().for_each(File::drop_uniform_line_ends);
    Patch {
        digest: format!("{:.32x}", Sha256::digest(bytes)),
        files,
    }
}

fn start_of(heading: &str, sign: char) -> u64 {
    let range = heading.split(' ').find_map(|word| word.strip_prefix(sign));
    let start = range.and_then(|it| it.split(',').next()?.parse::<u32>().ok());
    start.unwrap_or(0).into()
}

/// Many languages end a comment at a CR or a U+2028, so neither may pass for a space.
fn visible(code: &str) -> String {
    let marked = code
        .replace('\r', "␍")
        .replace(['\u{2028}', '\u{2029}'], "\u{fffd}");
    Vec::from_iter(marked.split('\t').map(printable)).join("\t")
}

/// A name may hold spaces. Unless the file was renamed, the two are the same.
fn second_path(paths: &str) -> String {
    let halves = paths.split_at_checked(paths.len() / 2);
    let same = halves
        .filter(|(first, second)| second.strip_prefix(' ') == Some(&first.replacen("a/", "b/", 1)));
    let start = (same.map(|(first, _)| first.len()))
        .or(paths.rfind(" \"b/"))
        .or(paths.rfind(" b/"));
    without_side(start.map_or(paths, |at| &paths[at + 1..]))
}

fn without_side(path: &str) -> String {
    unquoted(path).replacen("b/", "", 1)
}

/// Git writes each byte beyond ASCII in octal. Its other escapes stay, since they show what is odd
/// about a name.
fn unquoted(path: &str) -> String {
    let Some(mut rest) = path
        .strip_prefix('"')
        .and_then(|it| it.strip_suffix('"'))
        .map(str::as_bytes)
    else {
        return printable(path);
    };
    let mut name = Vec::new();
    while !rest.is_empty() {
        let length = match rest {
            [
                b'\\',
                high @ b'2'..=b'3',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                ..,
            ] => {
                name.push((high & 7) << 6 | (middle & 7) << 3 | low & 7);
                4
            }
            [b'\\', escaped, ..] => {
                name.extend([b'\\', *escaped]);
                2
            }
            _ => {
                name.push(rest[0]);
                1
            }
        };
        rest = &rest[length..];
    }
    printable(&String::from_utf8_lossy(&name))
}

#[cfg(test)]
mod tests {
    use super::Kind::*;
    use super::*;

    #[test]
    fn lines_are_numbered_and_none_can_pass_for_a_header() {
        let patch = parse(
            b"diff --git a/x b/y b/x b/y\n--- a/x b/y\t\n+++ b/x b/y\t\n@@ -7,2 +9,3 @@ fn f() -1\n same\n--- a/z\n+++ b/z\n+diff --git a/z b/z\r\xe2\x80\xae\xff\n\\ No newline\n",
        );
        let [file] = &patch.files[..] else {
            panic!("{:?}", patch.files);
        };
        assert_eq!(file.path, "x b/y");
        let lines = Vec::from_iter(file.lines[1..5].iter().map(|it| (it.kind, it.old, it.new)));
        assert_eq!(
            lines,
            [
                (Same, 7, 9),
                (Removed, 8, 10),
                (Added, 9, 10),
                (Added, 9, 11)
            ]
        );
        assert_eq!(file.lines[4].text, "diff --git a/z b/z␍\u{fffd}\u{fffd}");
    }

    #[test]
    fn a_name_is_shown_as_it_is_written() {
        for (header, name) in [
            ("a/web/a.rs b/web/source/a.rs", "web/source/a.rs"),
            (
                r#""a/web/caf\303\251.rs" "b/web/caf\303\251.rs""#,
                "web/café.rs",
            ),
            (
                r#"a/web/a.rs "b/web/\\303\342\200\256.rs""#,
                "web/\\\\303\u{fffd}.rs",
            ),
        ] {
            assert_eq!(
                parse(format!("diff --git {header}\n").as_bytes()).files[0].path,
                name
            );
        }
    }

    #[test]
    fn a_change_of_line_ends_or_tabs_shows() {
        let texts = |hunk: &str| {
            let mut patch = parse(format!("diff --git a/x b/x\n@@ -1 +1 @@\n{hunk}").as_bytes());
            Vec::from_iter(
                patch
                    .files
                    .remove(0)
                    .lines
                    .into_iter()
                    .skip(1)
                    .map(|it| it.text),
            )
        };
        assert_eq!(texts("-\ta\r\n+    a\n"), ["\ta␍", "    a"]);
        assert_eq!(texts("-a\r\n+# b\rc\r\n"), ["a", "# b␍c"]);
    }

    #[test]
    fn a_file_without_lines_has_its_name_and_says_what_happened_to_it() {
        let patch = parse(
            b"diff --git a/old name b/new\nrename from old name\nrename to new\n\
              diff --git a/a b.png b/a b.png\ndeleted file mode 100644\nBinary files a/a b.png and /dev/null differ\n\
              diff --git \"a/t\\tb\" \"b/t\\tb\"\nnew file mode 100755\n",
        );
        let files = Vec::from_iter(
            patch
                .files
                .iter()
                .map(|it| format!("{}: {}", it.path, it.notes.join(", "))),
        );
        assert_eq!(
            files,
            [
                "new: renamed from old name",
                "a b.png: deleted, binary",
                "t\\tb: new, executable"
            ]
        );
    }
}
