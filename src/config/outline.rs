//! The line on which each key of a JSONC text stands.
//!
//! `json5` keeps no positions, lets a repeated key win silently and overflows the stack on deep
//! nesting, so this pass runs first. It leaves every question of syntax to `json5`.

use std::collections::HashMap;
use std::iter::Peekable;
use std::str::CharIndices;

const DEPTH_LIMIT: usize = 64;

/// A fault that the parser would miss, or not survive.
pub(crate) struct Fault {
    pub line: usize,
    pub key: Vec<String>,
    pub problem: String,
}

/// Every key and list element of a text, as a tree. Entry 0 is the top-level value.
#[derive(Debug)]
pub(crate) struct Outline {
    lines: Vec<usize>,
    children: HashMap<(usize, String), usize>,
}

/// An object or a list that has been opened and not yet closed.
struct Container {
    entry: usize,
    /// How many elements have begun; `None` in an object.
    elements: Option<usize>,
    /// The name and entry of the member being read; `None` just after `{`, `[` or `,`.
    member: Option<(String, usize)>,
}

impl Outline {
    pub fn of(text: &str) -> Result<Self, Fault> {
        let mut outline = Self {
            lines: vec![1],
            children: HashMap::new(),
        };
        let mut open: Vec<Container> = Vec::new();
        let mut tokens = Tokens {
            text,
            characters: text.char_indices().peekable(),
            line: 1,
        };
        while let Some((line, token)) = tokens.next_token() {
            let fault = |open: &[Container], problem: String| Fault {
                line,
                key: open
                    .iter()
                    .filter_map(|container| Some(container.member.as_ref()?.0.clone()))
                    .collect(),
                problem,
            };
            match (token, open.last_mut()) {
                ("}" | "]", _) => {
                    open.pop();
                }
                (",", Some(container)) => container.member = None,
                (_, Some(container)) if container.member.is_none() => {
                    let name = container.name_of_next(token);
                    let entry = outline.lines.len();
                    outline.lines.push(line);
                    container.member = Some((name.clone(), entry));
                    if let Some(first) = outline.children.insert((container.entry, name), entry) {
                        let first = outline.lines[first];
                        let problem = format!("duplicate key, first set on line {first}; keep one");
                        return Err(fault(&open, problem));
                    }
                }
                _ if matches!(token.trim_start_matches(['+', '-']), "NaN" | "Infinity") => {
                    return Err(fault(&open, format!("{token} is not a usable number")));
                }
                _ => {}
            }
            if matches!(token, "{" | "[") {
                if open.len() == DEPTH_LIMIT {
                    let problem = format!("nested deeper than the limit of {DEPTH_LIMIT} levels");
                    return Err(fault(&[], problem));
                }
                let member = open.last().and_then(|parent| parent.member.as_ref());
                open.push(Container {
                    entry: member.map_or(0, |(_, entry)| *entry),
                    elements: (token == "[").then_some(0),
                    member: None,
                });
            }
        }
        Ok(outline)
    }

    /// The line of `key`, or of its closest ancestor that is in the text.
    pub fn line(&self, key: &[&str]) -> usize {
        let mut entry = 0;
        for name in key {
            match self.children.get(&(entry, (*name).to_owned())) {
                Some(child) => entry = *child,
                None => break,
            }
        }
        self.lines[entry]
    }
}

impl Container {
    fn name_of_next(&mut self, token: &str) -> String {
        match &mut self.elements {
            Some(elements) => {
                *elements += 1;
                format!("[{}]", *elements - 1)
            }
            None => json5::from_str(token).unwrap_or_else(|_| token.to_owned()),
        }
    }
}

struct Tokens<'text> {
    text: &'text str,
    characters: Peekable<CharIndices<'text>>,
    line: usize,
}

impl<'text> Tokens<'text> {
    /// The next punctuation mark, string or bare word, with its line.
    fn next_token(&mut self) -> Option<(usize, &'text str)> {
        loop {
            let (start, line) = (self.offset(), self.line);
            match self.advance()? {
                blank if is_blank(blank) => continue,
                '/' if self.advance_if(|next| next == '/') => {
                    // The same line endings as the parser's, or a comment could hide brackets.
                    while self
                        .advance_if(|next| !matches!(next, '\n' | '\r' | '\u{2028}' | '\u{2029}'))
                    {
                    }
                    continue;
                }
                '/' if self.advance_if(|next| next == '*') => {
                    while !(self.advance()? == '*' && self.advance_if(|next| next == '/')) {}
                    continue;
                }
                quote @ ('"' | '\'') => loop {
                    match self.advance()? {
                        '\\' => drop(self.advance()),
                        character if character == quote => break,
                        _ => {}
                    }
                },
                '{' | '}' | '[' | ']' | ',' | ':' => {}
                _ => {
                    while self.advance_if(|next| !is_blank(next) && !"{}[],:/\"'".contains(next)) {}
                }
            }
            return Some((line, &self.text[start..self.offset()]));
        }
    }

    fn offset(&mut self) -> usize {
        let end = self.text.len();
        self.characters.peek().map_or(end, |(offset, _)| *offset)
    }

    fn advance(&mut self) -> Option<char> {
        let (offset, character) = self.characters.next()?;
        if character == '\n' || (character == '\r' && !self.text[offset..].starts_with("\r\n")) {
            self.line += 1;
        }
        Some(character)
    }

    fn advance_if(&mut self, wanted: impl Fn(char) -> bool) -> bool {
        self.characters
            .peek()
            .is_some_and(|(_, next)| wanted(*next))
            && self.advance().is_some()
    }
}

fn is_blank(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}
