//! Makes the commits that put a task's work on top of another commit.

use itertools::Itertools;

use super::merging::{Merged, Work};
use crate::{Error, Workspaces, Worktree, git};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Squash,
    Rebase,
    Merge,
}

/// How to make the commits.
pub struct Recipe {
    pub method: Method,
    /// The task's title and its agent's summary, for a commit that stands for several.
    pub title: String,
    pub summary: Option<String>,
    /// The task's address or id.
    pub task: String,
    /// Whether `commit.gpgSign` counts.
    pub may_sign: bool,
}

/// One of the task's commits.
struct Original {
    work: Work,
    /// The name, the address and the date.
    author: [String; 3],
    message: String,
}

struct Committer<'a> {
    workspaces: &'a Workspaces,
    repo: &'a Worktree,
    signs: bool,
}

impl Workspaces {
    /// The commit that has the work on top of `onto`. That is `onto` itself if the work adds nothing.
    pub fn combine(
        &self,
        repo: &Worktree,
        work: &Work,
        onto: &str,
        recipe: &Recipe,
    ) -> Result<Merged, Error> {
        let tree = match self.apply(repo, work, onto)? {
            Ok(tree) if tree == self.tree_of(repo, onto)? => return Ok(Ok(onto.to_owned())),
            Ok(tree) => tree,
            conflict => return Ok(conflict),
        };
        let query = (self.git(&repo.clone)).arguments(["config", "--type=bool", "commit.gpgSign"]);
        let committer = Committer {
            workspaces: self,
            repo,
            signs: recipe.may_sign
                && self.ask("read commit.gpgSign", query)?.as_deref() == Some("true"),
        };
        let originals = self.originals(repo, work)?;
        let squash = || committer.squash(&tree, onto, &originals, recipe);
        // Commits that only apply as a whole, as when one resolves a merge, go in as a whole.
        let rebase = || {
            committer
                .replay(&originals, onto, &tree)?
                .map_or_else(squash, Ok)
        };
        Ok(Ok(match recipe.method {
            Method::Squash => squash()?,
            Method::Rebase => rebase()?,
            Method::Merge => {
                // A merge of the delivered commit would bring all that is below its base along.
                let branch = match self.contains(repo, onto, &work.base)? {
                    true => work.head.clone(),
                    false => rebase()?,
                };
                let message = recipe.message(&format!("Merge: {}", recipe.title), &[], &[]);
                committer.commit(&tree, &[onto, &branch], &message, None)?
            }
        }))
    }

    /// Oldest first, without merges.
    fn originals(&self, repo: &Worktree, work: &Work) -> Result<Vec<Original>, Error> {
        let log = (self.git(&repo.clone))
            .arguments([
                "log",
                "-z",
                "--reverse",
                "--topo-order",
                "--no-merges",
                "--no-notes",
            ])
            .arguments([
                "--date=raw",
                "--encoding=UTF-8",
                "--format=%H%n%P%n%an%n%ae%n%ad%n%B",
            ])
            .arguments([&work.head, "--not", &work.base, "--"]);
        let log = self.host(&format!("list the commits in {}", repo.repo), log)?;
        let parse = |entry| {
            let entry = String::from_utf8_lossy(entry);
            let (head, base, name, address, date, message) =
                entry.splitn(6, '\n').map(String::from).collect_tuple()?;
            let (work, author) = (Work { base, head }, [name, address, date]);
            Some(Original {
                work,
                author,
                message,
            })
        };
        Ok(git::entries(&log).filter_map(parse).collect())
    }
}

impl Committer<'_> {
    /// A single commit keeps its own message. The first commit's author is the author.
    fn squash(
        &self,
        tree: &str,
        onto: &str,
        originals: &[Original],
        recipe: &Recipe,
    ) -> Result<String, Error> {
        let message = match originals {
            [only] => with_trailers(&only.message, &[format!("Task: {}", recipe.task)]),
            _ => {
                let subjects = originals.iter().filter_map(|it| it.message.lines().next());
                let authors = originals
                    .iter()
                    .map(|it| format!("{} <{}>", it.author[0], it.author[1]));
                let others = authors.unique().skip(1).collect_vec();
                recipe.message(&recipe.title, &subjects.collect_vec(), &others)
            }
        };
        self.commit(
            tree,
            &[onto],
            &message,
            originals.first().map(|it| &it.author[..2]),
        )
    }

    /// `None` unless the commits apply one by one, and come to `tree`.
    fn replay(
        &self,
        originals: &[Original],
        onto: &str,
        tree: &str,
    ) -> Result<Option<String>, Error> {
        let (mut head, mut current) = (onto.to_owned(), self.workspaces.tree_of(self.repo, onto)?);
        for Original {
            work,
            author,
            message,
        } in originals
        {
            if work.base.is_empty() {
                return Ok(None);
            }
            match self.workspaces.apply(self.repo, work, &head)? {
                Ok(next) if next == current => {}
                Ok(next) => {
                    (head, current) = (self.commit(&next, &[&head], message, Some(author))?, next)
                }
                Err(_) => return Ok(None),
            }
        }
        Ok((current == tree).then_some(head))
    }

    /// The user is the committer, and the author of whatever `author` leaves open.
    fn commit(
        &self,
        tree: &str,
        parents: &[&str],
        message: &str,
        author: Option<&[String]>,
    ) -> Result<String, Error> {
        let mut commit = (self.workspaces.git(&self.repo.clone))
            .arguments(["-c", "i18n.commitEncoding=UTF-8", "commit-tree", tree])
            .argument(if self.signs {
                "--gpg-sign"
            } else {
                "--no-gpg-sign"
            })
            .arguments(parents.iter().flat_map(|parent| ["-p", parent]))
            .input(message.replace('\0', ""));
        for (field, value) in ["NAME", "EMAIL", "DATE"]
            .iter()
            .zip(author.unwrap_or_default())
        {
            commit = commit.variable(format!("GIT_AUTHOR_{field}"), value);
        }
        let action = format!("make a commit in {}", self.repo.repo);
        Ok(git::text(&self.workspaces.host(&action, commit)?))
    }
}

impl Recipe {
    fn message(&self, title: &str, subjects: &[&str], other_authors: &[String]) -> String {
        let title = title.split_whitespace().join(" ");
        let subjects = subjects.iter().map(|it| format!("* {it}")).join("\n");
        let paragraphs = [
            &*title,
            self.summary.as_deref().unwrap_or_default(),
            &subjects,
        ];
        let text = paragraphs
            .map(str::trim)
            .iter()
            .filter(|it| !it.is_empty())
            .join("\n\n");
        let authors = other_authors
            .iter()
            .map(|it| format!("Co-authored-by: {it}"));
        with_trailers(
            &text,
            &Vec::from_iter([format!("Task: {}", self.task)].into_iter().chain(authors)),
        )
    }
}

/// Git reads trailers only from the last paragraph, so those that are there already must stay in it.
fn with_trailers(message: &str, trailers: &[String]) -> String {
    let message = message.trim_end();
    let is_trailer = |line: &str| {
        line.split_once(": ")
            .is_some_and(|(key, _)| !key.contains(' '))
    };
    let ends_in_trailers =
        (message.rsplit_once("\n\n")).is_some_and(|(_, last)| last.lines().all(is_trailer));
    let gap = if ends_in_trailers { "\n" } else { "\n\n" };
    format!("{message}{gap}{}\n", trailers.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trailers_join_those_that_a_message_has() {
        let add = |message| with_trailers(message, &["Task: 1".into()]);
        assert_eq!(add("fix: it\n"), "fix: it\n\nTask: 1\n");
        assert_eq!(
            add("A\n\nSigned-off-by: B\n"),
            "A\n\nSigned-off-by: B\nTask: 1\n"
        );
        assert_eq!(add("A\n\nIn short: B"), "A\n\nIn short: B\n\nTask: 1\n");
    }
}
