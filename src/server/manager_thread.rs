//! The thread on which the manager's blocking calls are made, one at a time.

use std::sync::mpsc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::manager::Manager;
use crate::model::Error;

type Call = Box<dyn FnOnce(&mut dyn Manager) + Send>;

pub struct ManagerThread {
    calls: mpsc::Sender<Call>,
    pub pace: Duration,
    /// How long executors live, as far as that is known at the start.
    pub lifetime: Option<Duration>,
}

impl ManagerThread {
    pub fn start(open: impl FnOnce() -> Result<Box<dyn Manager>, Error> + Send + 'static) -> Result<Self, Error> {
        let ((calls, inbox), (opened, outcome)) = (mpsc::channel::<Call>(), mpsc::channel());
        std::thread::spawn(move || match open() {
            Ok(mut manager) => {
                let _ = opened.send(Ok((manager.pace(), manager.lifetime())));
                inbox.into_iter().for_each(|call| call(&mut *manager));
            }
            Err(error) => _ = opened.send(Err(error)),
        });
        let (pace, lifetime) = outcome.recv().map_err(Error::failed)??;
        Ok(Self { calls, pace, lifetime })
    }

    pub fn call(&self, call: impl FnOnce(&mut dyn Manager) + Send + 'static) {
        // The thread ends only with the process.
        let _ = self.calls.send(Box::new(call));
    }

    pub async fn close(&self) -> Result<(), Error> {
        let (closed, outcome) = oneshot::channel();
        self.call(|manager| _ = closed.send(manager.close()));
        outcome.await.map_err(Error::failed)?.map_err(Error::failed)
    }
}
