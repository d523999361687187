//! The files that people drop into an issue or a comment, which GitHub keeps outside its API.

use std::sync::LazyLock;

use crew_bundle::attachments::Contents;
use crew_bundle::pattern;
use regex_lite::Regex;
use url::Url;

use super::api::Api;
use crate::tracker::brief::Upload;
use crate::tracker::http::secure_host;

/// These must also be under `network` in `source.json`.
const ASSET_BUCKET: &str = "github-production-user-asset-6210df.s3.amazonaws.com";
const CONTENT_DOMAIN: &str = ".githubusercontent.com";

static UUID: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"));

impl Api {
    /// A private image answers only at the signed address that the rendered text has for it.
    pub fn uploads(&self, texts: &[&str], html: &[String]) -> Vec<Upload> {
        static SOURCE: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#" src="([^"]+[?;]jwt=[^"]+)""#));
        let signed: Vec<_> = (html.iter().flat_map(|html| SOURCE.captures_iter(html)))
            .filter_map(|found| Url::parse(&found[1].replace("&amp;", "&")).ok())
            .filter(|url| self.0.is_own(url) || is_image_host(url))
            .collect();
        Upload::linked(texts, |url| {
            let uuid = UUID.find(url.path()).map(|found| found.as_str());
            let signed = uuid.and_then(|uuid| signed.iter().find(|it| it.path().contains(uuid)));
            (is_upload(self.0.base(), url) || is_image_host(url))
                .then(|| signed.unwrap_or(url).clone())
        })
    }

    pub fn download(&self, url: Url) -> Contents {
        let with_token = is_upload(self.0.base(), &url) && url.query().is_none();
        self.0.download(url, with_token, |url| {
            is_site(self.0.base(), url)
                || secure_host(url)
                    .is_some_and(|it| it == ASSET_BUCKET || it.ends_with(CONTENT_DOMAIN))
        })
    }
}

/// Enterprise Server has its pages at the API's own address.
fn is_site(api: &Url, url: &Url) -> bool {
    match api.host_str() {
        Some("api.github.com") => secure_host(url) == Some("github.com"),
        _ => url.origin() == api.origin(),
    }
}

fn is_upload(api: &Url, url: &Url) -> bool {
    let path: Vec<_> = url.path().split('/').skip(1).collect();
    is_site(api, url)
        && match path[..] {
            ["user-attachments", "assets" | "files", ..] | ["storage", "user", ..] => true,
            [owner, _, "assets" | "files", number, _] => {
                owner != "api" && number.parse::<u64>().is_ok()
            }
            _ => false,
        }
}

fn is_image_host(url: &Url) -> bool {
    let name = secure_host(url).and_then(|host| host.strip_suffix(CONTENT_DOMAIN));
    matches!(name, Some("user-images" | "private-user-images"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_only_to_the_uploads_of_its_own_site() {
        let (public, own) = ("https://api.github.com", "https://a.test/api/v3");
        for (api, url, expected) in [
            (
                public,
                "https://github.com/user-attachments/files/1/a.log",
                true,
            ),
            (public, "https://github.com/acme/web/files/1/a.log", true),
            (
                public,
                "http://github.com/user-attachments/files/1/a.log",
                false,
            ),
            (
                public,
                "https://github.com/user-attachments/files/../../a",
                false,
            ),
            (
                public,
                "https://user-images.githubusercontent.com/1/a.png",
                false,
            ),
            (
                own,
                "https://github.com/user-attachments/files/1/a.log",
                false,
            ),
            (own, "https://a.test/api/v3/user", false),
        ] {
            let found = is_upload(&api.parse().unwrap(), &url.parse().unwrap());
            assert_eq!(found, expected, "{api} {url}");
        }
    }
}
