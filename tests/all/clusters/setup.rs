//! Faults of set-up, which need no cluster to be found.

use crate::harness::{Deck, Ran};

/// `core start` on a host that has no cluster's tools or credentials.
fn start_bare(config: &str) -> Ran {
    let deck = Deck::new(config);
    let mut command = deck.command(["core", "start"]);
    command.env_clear().env("GPUDECK_HOME", &deck.home).env("HOME", deck.dir()).env("PATH", deck.dir());
    command.output().unwrap().into()
}

#[test]
fn a_manager_that_lacks_something_stops_the_core_from_starting_and_names_it() {
    for (config, words) in [
        ("manager = 'slurm'", "needs sbatch"),
        ("manager = 'kubernetes'", "set kubernetes.container.image"),
        ("manager = 'kubernetes'\nkubernetes.container.image = 'a'", "check KUBECONFIG"),
        ("manager = 'kubernetes'\nkubernetes.executor.podTemplateFile = 'none.yaml'", "none.yaml"),
        ("manager = 'yarn'", "set HADOOP_HOME or yarn.classpath"),
        ("manager = 'yarn'\nyarn.classpath = 'a'\nyarn.masterJar = 'none.jar'", "gpudeck jar yarn-master"),
    ] {
        start_bare(config).fails(2, words);
    }
}
