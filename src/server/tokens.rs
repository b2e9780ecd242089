//! The certificate and the tokens. A token is a secret, a dot, and the certificate.
//!
//! The secret of a user's token starts with `ROLE~UID~`, which names the token's file. That file has the user's name on
//! a second line, so the token is of no use to a later account with the same uid.

use std::io::Write;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use subtle::ConstantTimeEq;

use crate::config::{Home, read_text};
use crate::model::{Error, Role, User};

const FOLDER: &str = "tls";

pub fn token_file(home: &Home, role: Role) -> PathBuf {
    home.state.join(FOLDER).join(format!("{role}.token"))
}

fn user_token_file(home: &Home, role: Role, uid: u32) -> PathBuf {
    home.state.join(FOLDER).join(format!("{role}.{uid}.token"))
}

fn save(path: &Path, text: &str) -> std::io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes()).and_then(|()| file.as_file().sync_all())?;
    file.persist(path).map(drop).map_err(|failed| failed.error)
}

/// The file's text, made first if it is missing.
fn read_or_create(path: &Path, make: impl FnOnce() -> Result<String, Error>) -> Result<String, Error> {
    let unusable = |error: std::io::Error| Error::refused(format!("cannot use {}: {error}", path.display()));
    if !path.try_exists().map_err(unusable)? {
        save(path, &make()?).map_err(unusable)?;
    }
    std::fs::read_to_string(path).map_err(unusable)
}

fn new_secret() -> Result<String, Error> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(Error::failed)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(secret))
}

/// The token of a role, or that of a user in that role, which is made on first use.
pub fn token(home: &Home, role: Role, user: Option<&User>) -> Result<String, Error> {
    let advice = "there are no tokens yet; start the core with core.listen set, as in core.listen=0.0.0.0:7411";
    let plain = read_text(&token_file(home, role)).map_err(|_| Error::refused(advice))?;
    let Some(User { uid, name }) = user else { return Ok(plain.trim().into()) };
    let (certificate, path) = (plain.trim().split_once('.').unwrap_or_default().1, user_token_file(home, role, *uid));
    let stored = read_text(&path).unwrap_or_default();
    if let Some((token, _)) = stored.trim().split_once('\n').filter(|(_, owner)| owner == name) {
        return Ok(token.into());
    }
    let token = format!("{role}~{uid}~{}.{certificate}", new_secret()?);
    let unusable = |error| Error::refused(format!("cannot use {}: {error}", path.display()));
    save(&path, &format!("{token}\n{name}\n")).map_err(unusable).map(|()| token)
}

pub struct Tokens {
    home: Home,
    plain: Vec<(Role, String)>,
}

impl Tokens {
    /// Makes the certificate and the tokens on first use. `names` are for clients that check them.
    pub fn load(home: &Home, names: Vec<String>) -> Result<(Self, rustls::ServerConfig), Error> {
        let folder = home.private(FOLDER)?;
        let broken = |error: &dyn std::fmt::Display| {
            Error::refused(format!("{}: {error}; remove that folder for new keys", folder.display()))
        };
        let key = read_or_create(&folder.join("key.pem"), || {
            Ok(rcgen::KeyPair::generate().map_err(Error::failed)?.serialize_pem())
        })?;
        let certificate = read_or_create(&folder.join("certificate.pem"), || {
            let signed =
                rcgen::KeyPair::from_pem(&key).and_then(|key| rcgen::CertificateParams::new(names)?.self_signed(&key));
            Ok(signed.map_err(|error| broken(&error))?.pem())
        })?;
        let certificate = CertificateDer::from_pem_slice(certificate.as_bytes()).map_err(|error| broken(&error))?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|error| broken(&error))?;
        let new_token = || Ok(format!("{}.{}\n", new_secret()?, BASE64_URL_SAFE_NO_PAD.encode(&certificate)));
        let mut plain = Vec::new();
        for &role in Role::ALL {
            let token = read_or_create(&token_file(home, role), new_token)?.trim().to_owned();
            // An emptied file must not let in a request with no token.
            plain.extend(token.contains('.').then_some((role, token)));
        }
        #[expect(deprecated, reason = "the process has one provider, which `main` installs")]
        let tls = rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key);
        Ok((Self { home: home.clone(), plain }, tls.map_err(|error| broken(&error))?))
    }

    /// The role of a valid token, and its user if it names one.
    pub async fn verify(&self, given: &str) -> Option<(Role, Option<User>)> {
        let matches = |token: &str| bool::from(token.as_bytes().ct_eq(given.as_bytes()));
        let Some((role, rest)) = given.split_once('~') else {
            return self.plain.iter().find(|(_, token)| matches(token)).map(|&(role, _)| (role, None));
        };
        let (role, uid) = (role.parse().ok()?, rest.split_once('~')?.0.parse().ok()?);
        let stored = tokio::fs::read_to_string(user_token_file(&self.home, role, uid)).await.ok()?;
        let (token, name) = stored.trim().split_once('\n')?;
        matches(token).then(|| (role, Some(User { uid, name: name.into() })))
    }
}
