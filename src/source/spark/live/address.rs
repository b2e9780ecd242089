//! From a URL as copied from a browser to the root of Spark's web UI.

use reqwest::Url;

use crate::model::Error;

/// Pages of Spark's UIs, which users copy along with the root.
const PAGES: [&str; 12] =
    ["jobs", "job", "stages", "stage", "storage", "rdd", "environment", "executors", "SQL", "execution", "json", "app"];

pub fn web_url(text: &str) -> Result<Url, Error> {
    // The text may hold a password, so no message repeats it.
    let url = Url::parse(text)
        .map_err(|error| Error::refused(format!("that is not a URL like http://driver:4040 ({error})")))?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        "spark" => Err(Error::refused(format!(
            "spark:// is the master's port for executors; give its web UI, usually http://{}:8080",
            url.host_str().unwrap_or("master")
        ))),
        scheme => Err(Error::refused(format!(
            "{scheme}:// can't be read; give an http:// or https:// URL, or copy the event log to this machine"
        ))),
    }
}

/// The root, and the application that the URL names, if it names one.
pub fn root_and_application(mut url: Url) -> (Url, Option<String>) {
    let mut application = url.query_pairs().find(|(name, _)| name == "appId").map(|(_, id)| id.into_owned());
    let path = url.path().to_owned();
    let mut segments: Vec<&str> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    let is_id = |segment: &str| segment.contains(['-', '_']) && segment.contains(|c: char| c.is_ascii_digit());
    if let Some(place) = segments.windows(2).position(|pair| pair == ["api", "v1"]) {
        application = segments.get(place + 3).map(|&id| id.into());
        segments.truncate(place);
    } else if let Some(place) = segments.windows(2).rposition(|pair| pair[0] == "history" && is_id(pair[1])) {
        application = Some(segments[place + 1].into());
        segments.truncate(place);
    }
    while segments.pop_if(|last| PAGES.contains(last)).is_some() {}
    segments.push("");
    url.set_path(&segments.join("/"));
    url.set_query(None);
    url.set_fragment(None);
    (url, application)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_of_the_ui_leads_to_its_root() {
        for (typed, root, application) in [
            ("http://d:4040", "http://d:4040/", None),
            ("http://d:4040/stages/stage/?id=3#tasks", "http://d:4040/", None),
            ("https://rm/proxy/application_1_2/executors/", "https://rm/proxy/application_1_2/", None),
            ("http://h/history/", "http://h/history/", None),
            ("http://h/spark/history/app-1/2/jobs/", "http://h/spark/", Some("app-1")),
            ("http://h/api/v1/applications/app-1", "http://h/", Some("app-1")),
            ("http://m:8080/app/?appId=app-1", "http://m:8080/", Some("app-1")),
        ] {
            let found = root_and_application(web_url(typed).unwrap());
            assert_eq!((found.0.as_str(), found.1.as_deref()), (root, application));
        }
    }
}
