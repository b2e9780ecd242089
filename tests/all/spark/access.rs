//! Reaching Spark through prefixes, redirects, authentication and TLS, and what must not leak on the way.

use std::sync::Arc;

use gpudeck::api::{Ability, Command};
use gpudeck::source::spark::{Access, Credentials};
use serde_json::{Value, json};

use super::server::{Request, Response, Server, recorded};
use super::{Viewer, run, snapshot};
use crate::harness::{Deck, Ran};

const RECORDING: &str = "4.3.0/rest/half-gpu";

fn guarded(expected: &'static str) -> Server {
    Server::new(move |request| match request.authorization.as_deref() {
        Some(given) if given == expected => recorded(RECORDING, &request.path).into(),
        _ => Response::Status(401),
    })
}

#[test]
fn credentials_come_from_a_file_a_variable_or_the_url() {
    let (deck, basic, bearer) = (Deck::new(""), guarded("Basic YWRhOnBAc3M="), guarded("Bearer t0ken"));
    let login = deck.write("login", "\u{feff}ada:p@ss\r\n\r\n");
    run(&basic.url, &format!("--spark-basic-file {}", login.display())).ok();
    assert!(!run(basic.url.replace("//", "//ada:p%40ss@"), "").ok().contains("ada"));
    let mut command = deck.command(["snapshot", "--spark", &bearer.url]);
    Ran::from(command.env("GPUDECK_SPARK_BEARER", "t0ken").output().unwrap()).ok();

    run(&basic.url, "").fails(2, "give credentials with --spark-basic-file");
    let wrong = run(basic.url.replace("//", "//ada:wr0ng@"), "");
    assert!(!wrong.err.contains("wr0ng"));
    wrong.fails(2, "check the credentials");
    run(&basic.url, &format!("--spark-basic-file {}", deck.write("bad", "ada").display())).fails(2, "USER:PASSWORD");
}

#[test]
fn credentials_follow_a_redirect_only_within_their_origin() {
    let elsewhere = Server::new(|request| match request.path.strip_prefix("/moved") {
        Some(path) => recorded(RECORDING, path).into(),
        None => Response::Redirect(format!("/moved{}", request.path)),
    });
    let target = elsewhere.url.clone();
    let proxy = Server::new(move |Request { path, query, .. }| match path.strip_prefix("/proxy/application_1_2") {
        Some(rest) => Response::Redirect(format!("/proxy/redirect{rest}?{query}")),
        None => Response::Redirect(format!("{target}{}", path.trim_start_matches("/proxy/redirect"))),
    });
    let shown = snapshot(proxy.url.replace("//", "//ada:x@") + "/proxy/application_1_2/executors/", "");
    assert_eq!(shown["counts"]["running"], 8);
    assert!(proxy.requests().iter().all(|request| request.authorization.is_some()));
    assert!(elsewhere.requests().iter().all(|request| request.authorization.is_none()));
}

#[test]
fn a_private_certificate_is_trusted_only_when_named() {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    #[expect(deprecated, reason = "the provider that the binary uses")]
    let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = builder.with_single_cert(vec![own.cert.der().clone()], key).unwrap();
    let server = Server::with_tls(Some(Arc::new(tls)), |request| recorded(RECORDING, &request.path).into());
    let deck = Deck::new("");
    let flag = |text: &str| format!("--spark-ca {}", deck.write("ca.pem", text).display());
    assert_eq!(snapshot(&server.url, &flag(&own.cert.pem()))["counts"]["running"], 8);
    run(&server.url, "").fails(3, "--spark-ca");
    run(&server.url, &flag("hello")).fails(2, "no PEM certificate");
}

#[test]
fn what_is_not_spark_is_named_as_such() {
    type Answer = fn() -> Response;
    let answers: [(Answer, &str); 5] = [
        (|| Response::Body("<html>hello</html>".into()), "is not Spark"),
        (|| Response::Body(r#"[{"id":1}]"#.into()), "is not Spark"),
        (|| Response::Status(404), "is not Spark"),
        (|| Response::Status(502), "answered 502"),
        (|| Response::Redirect("/again".into()), "redirects more than 10 times"),
    ];
    for (answer, words) in answers {
        let server = Server::new(move |_| answer());
        run(&server.url, "").fails(3, words);
        run(&server.url, "--at 5s").fails(2, "--at needs an event log");
    }
    run("spark://127.0.0.1:7077", "").fails(2, "http://127.0.0.1:8080");
    run("hdfs:///logs/app-1", "").fails(2, "copy the event log");
}

fn with_setting(key: &'static str, value: String) -> Server {
    Server::new(move |request| {
        let mut reply = recorded(RECORDING, &request.path);
        if let Some(Value::Array(properties)) = reply.as_mut().and_then(|reply| reply.get_mut("sparkProperties")) {
            properties.push(json!([key, value]));
        }
        reply.into()
    })
}

#[test]
fn a_secret_that_spark_shows_is_still_hidden() {
    let server = with_setting("spark.db", "jdbc:mysql://ada:hunter2@db/x".into());
    let viewer = Viewer::live(&server.url, Access::default()).unwrap();
    let settings = viewer.wait(viewer.source.settings()).unwrap();
    let value = |key: &str| settings.iter().find(|setting| setting.key == key).unwrap().value.as_str();
    assert_eq!([value("spark.db"), value("spark.executor.cores")], ["(hidden)", "8"]);
}

#[test]
fn the_plugin_of_another_application_is_not_believed_and_gets_no_token() {
    let state =
        json!({"application": "app-other", "driver": {}, "leaving": [], "cursor": 1, "tasks": {"12": {"gpu": ["9"]}}});
    let plugin = Server::new(move |_| Response::Body(state.to_string()));
    let driver = with_setting("spark.gpudeck.url", plugin.url.clone());
    let access = Access { plugin_token: Some(Credentials::bearer("t0ken").unwrap()), ..Access::default() };
    let viewer = Viewer::live(&driver.url, access).unwrap();
    let shown = viewer.snapshot().unwrap();
    assert!(shown.summary.source.cannot[&Ability::TaskAddresses].contains("belongs to application app-other"));
    assert_eq!(shown.tasks.iter().find(|task| task.id == "12").unwrap().addresses, None);
    assert!(viewer.act(Command::Target { count: 1 }).unwrap_err().message.contains("app-other"));
    assert!(plugin.requests().iter().all(|request| request.authorization.is_none()));
}
