//! The API as an OpenAPI document, with its schemas taken from the wire types.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::access::{Need, Who};
use super::api::routes;
use crate::api::{
    Command, Details, Frame, LogQuery, Logged, Progress, Reply, Selection, SettingView, Snapshot, Status, Timeline,
    TimelineQuery, WaitQuery,
};
use crate::model::text::joined;
use crate::model::{Error, Role};

struct Describer(SchemaGenerator);

impl Describer {
    fn content<T: JsonSchema>(&mut self, media: &str) -> Value {
        json!({media: {"schema": self.0.subschema_for::<T>()}})
    }

    fn json<T: JsonSchema>(&mut self) -> Value {
        self.content::<T>("application/json")
    }

    /// A struct's fields, as query parameters.
    fn query<T: JsonSchema>(&mut self) -> Vec<Value> {
        let schema = T::json_schema(&mut self.0).to_value();
        let required = |name: &String| schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
        let fields = schema["properties"].as_object().into_iter().flatten();
        fields
            .map(|(name, field)| json!({"name": name, "in": "query", "required": required(name), "schema": field}))
            .collect()
    }

    /// The summary, query, body and answer of a route.
    fn describe(&mut self, path: &str) -> (&'static str, Vec<Value>, Option<Value>, Value) {
        const INTERNAL: &str = "Used by gpudeck's own processes; not a stable interface";
        match path {
            "/v1/status" => ("The core's process and totals", vec![], None, self.json::<Status>()),
            "/v1/snapshot" => ("The state", self.query::<Selection>(), None, self.json::<Snapshot>()),
            "/v1/watch" => (
                "A snapshot, then deltas, one a line",
                self.query::<Selection>(),
                None,
                self.content::<Frame>("application/x-ndjson"),
            ),
            "/v1/details/{id}" => ("A job or a task", vec![], None, self.json::<Details>()),
            "/v1/log" => (
                "Part of a task's log. The headers gpudeck-offset and gpudeck-complete say where it starts and whether it is the last",
                self.query::<LogQuery>(),
                None,
                json!({"application/octet-stream": {}}),
            ),
            "/v1/logged/{job}/{stream}" => ("Which of a job's tasks have a log", vec![], None, self.json::<Logged>()),
            "/v1/timeline" => {
                ("Who held each address when", self.query::<TimelineQuery>(), None, self.json::<Timeline>())
            }
            "/v1/settings" => ("The settings in force", vec![], None, self.json::<Vec<SettingView>>()),
            "/v1/wait" => (
                "Wait up to 10 s for jobs or tasks to end",
                vec![],
                Some(self.json::<WaitQuery>()),
                self.json::<Progress>(),
            ),
            "/metrics" => ("Prometheus metrics", vec![], None, json!({"text/plain": {}})),
            "/v1/commands" => (
                "Change something. Answered once it is synced",
                vec![],
                Some(self.json::<Command>()),
                self.json::<Reply>(),
            ),
            _ => (INTERNAL, vec![], None, json!({})),
        }
    }

    fn operation(&mut self, path: &str, need: Need) -> Value {
        let (summary, mut parameters, body, answer) = self.describe(path);
        let named = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        parameters.extend(
            named.map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}})),
        );
        let roles = Role::ALL.iter().filter(|&&role| Who::Bearer(role).may(need)).map(|role| role.name());
        let mut operation = json!({
            "summary": summary,
            "description": format!("Open to: {}.", joined(["the socket's owner"].into_iter().chain(roles), ", ")),
            "parameters": parameters,
            "responses": {
                "200": {"description": "Done", "content": answer},
                "default": {"description": "400 refused, 403 forbidden, 404 unknown, 500 failed, 503 stopping", "content": self.json::<Error>()},
            },
        });
        match body {
            Some(content) => {
                operation["requestBody"] = json!({"required": true, "content": content});
                json!({"post": operation})
            }
            None => json!({"get": operation}),
        }
    }
}

pub fn openapi() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut describer = Describer(settings.into_generator());
    let paths: Map<String, Value> =
        routes().into_iter().map(|(path, need, _)| (path.into(), describer.operation(path, need))).collect();
    json!({
        "openapi": "3.1.0",
        "info": {"title": "gpudeck core", "version": "1"},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "description": "Needed over TCP, and not on the socket."}},
            "schemas": describer.0.take_definitions(true),
        },
    })
}
