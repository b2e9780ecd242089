//! The API as an OpenAPI document, which comes from the routes and their handlers' types.

use aide::openapi::{OpenApi, SecurityScheme};
use axum::Json;
use schemars::generate::SchemaSettings;

use super::api::routes;
use crate::model::Error;

pub fn openapi() -> serde_json::Value {
    // OpenAPI 3.1 has this draft of JSON Schema, and aide starts with an older one.
    let draft = SchemaSettings::draft2020_12().with(|draft| draft.definitions_path = "/components/schemas".into());
    aide::generate::in_context(|context| context.schema = draft.into_generator());
    aide::generate::strip_query_null_types(false);
    let token = SecurityScheme::Http {
        scheme: "bearer".into(),
        bearer_format: None,
        description: Some("Needed over TCP, and not on the socket.".into()),
        extensions: Default::default(),
    };
    let mut document = OpenApi::default();
    let _ = routes().finish_api_with(&mut document, |api| {
        let api = api.title("gpudeck core").version("1").security_scheme("token", token).security_requirement("token");
        api.default_response_with::<Json<Error>, _>(|response| {
            response.description("400 refused, 403 forbidden, 404 unknown, 500 failed, 503 stopping")
        })
    });
    serde_json::json!(document)
}
