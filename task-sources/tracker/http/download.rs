//! Fetches a ticket's files. Redirects are followed here, so that no token goes with one.

use crew_bundle::attachments::{self, Contents};
use ureq::http::Request;
use url::Url;

use super::{Client, MOST_REDIRECTS, TIMEOUT};
use crate::tracker::clock::time_left;

impl Client {
    pub fn is_own(&self, url: &Url) -> bool {
        url.origin() == self.base.origin()
    }

    pub fn base(&self) -> &Url {
        &self.base
    }

    pub fn download(
        &self,
        url: Url,
        with_token: bool,
        is_storage: impl Fn(&Url) -> bool,
    ) -> Contents {
        let body = self.open_file(url, with_token, is_storage)?;
        attachments::check_size(body.content_length().unwrap_or(0))?;
        attachments::read(body.into_reader())
    }

    /// Goes only to the tracker's own address and to the hosts that `is_storage` accepts. The
    /// caller decides whether the first of them may have the token.
    pub fn open_file(
        &self,
        mut url: Url,
        mut with_token: bool,
        is_storage: impl Fn(&Url) -> bool,
    ) -> Result<ureq::Body, String> {
        for _ in 0..=MOST_REDIRECTS {
            if !self.is_own(&url) && !is_storage(&url) {
                return Err(format!(
                    "it is on another host, {}",
                    url.host_str().unwrap_or_default()
                ));
            }
            if time_left().is_zero() {
                return Err("there was no time left to download it".into());
            }
            let response = self.request_file(&url, with_token).map_err(|cause| {
                (self.error(format!("it could not be downloaded: {cause}"))).to_string()
            })?;
            let header = |name| response.headers().get(name).and_then(|it| it.to_str().ok());
            let is_page = header("content-type").is_some_and(|it| it.starts_with("text/html"))
                && header("content-disposition").is_none();
            match (
                response.status().as_u16(),
                header("location").and_then(|to| url.join(to).ok()),
            ) {
                (300..=399, Some(next)) => (url, with_token) = (next, false),
                (200, _) if is_page => {
                    return Err("the tracker sent a web page, such as a login, in its place".into());
                }
                (200, _) => return Ok(response.into_body()),
                (status, _) => return Err(format!("it could not be downloaded (HTTP {status})")),
            }
        }
        Err("its address redirects too often".into())
    }

    fn request_file(
        &self,
        url: &Url,
        with_token: bool,
    ) -> Result<ureq::http::Response<ureq::Body>, ureq::Error> {
        let mut request = Request::get(url.as_str());
        if with_token {
            request = request.header("Authorization", &self.authorization);
        }
        let request = self.agent.configure_request(request.body(())?);
        let timeout = time_left().min(TIMEOUT);
        self.agent
            .run(request.timeout_global(Some(timeout)).build())
    }
}
