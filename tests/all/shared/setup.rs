//! Starting a core, and who finds it.

use super::lab::Lab;
use crate::harness::Ran;

#[test]
#[ignore = "needs root"]
fn a_private_core_is_closed_to_every_other_account() {
    let lab = Lab::new("worker.resource.gpu.addresses = \"0\"");
    lab.root.sh("core start").ok();
    for account in [&lab.ada, &lab.bob, &lab.carol] {
        let id = Ran::from(account.program("id").output().unwrap()).ok();
        assert!(id.starts_with(&format!("uid={}({})", account.uid, account.name)), "{id}");
        assert_eq!(id.contains(&lab.staff.0), account.name == lab.carol.name);
        account.sh("snapshot").fails(3, "another user's");
    }
}
