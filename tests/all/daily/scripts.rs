use serde_json::json;

use super::listed;
use crate::harness::Deck;

const SLURM: &str = r#"#!/bin/sh
#SBATCH --job-name=train      # a comment
#SBATCH --partition=gpu
#SBATCH --gres=gpu:2
#SBATCH -t 1-00:00:00
#SBATCH --array=3-4
#SBATCH -o logs/%x_%A_%a.out -e logs/%x_%A_%a.err
##SBATCH --gpus=8

srun -n 1 --unbuffered echo "$SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_ID $CUDA_VISIBLE_DEVICES $1 {}"
echo $SLURM_JOB_ID >&2
#SBATCH --gpus=4
"#;

#[test]
fn a_slurm_script_runs_as_it_was_submitted_however_it_was_saved() {
    let deck = Deck::started(2, "");
    for text in [SLURM.into(), format!("\u{feff}{}", SLURM.replace('\n', "\r\n"))] {
        deck.sh("pause").ok();
        deck.write("job.sbatch", text);
        let ran = deck.sh("submit job.sbatch --arg");
        assert!(ran.err.contains("line 3 is ignored: --partition=gpu") && ran.err.contains("line 12"), "{}", ran.err);
        assert_eq!(ran.err.lines().count(), 2, "{}", ran.err);
        let job = ran.ok();
        deck.write("job.sbatch", "exit 1");
        deck.sh("resume").ok();
        deck.sh(&format!("wait {job}")).ok();
        assert_eq!(deck.read(&format!("logs/train_{job}_4.out")), format!("{job} 4 0,1 --arg {{}}\n"));
        assert_eq!(deck.read(&format!("logs/train_{job}_4.err")), format!("{job}_4\n"));
    }
}

#[test]
fn flags_win_over_a_scripts_lines_and_a_bad_line_is_named() {
    let deck = Deck::started(2, "");
    deck.write("job", "#SBATCH -J slurm -G 1 -a 1-9\n#GPUDECK --gpus 2 --env A=1 --name 'own name'\necho $A$B$1\n");
    deck.sh("submit --wait --gpus 1/2 --env B=2 --grid c=3 job {c}").ok();
    let job = &listed(&deck, "")[0];
    assert_eq!((&job["name"], &job["counts"]["succeeded"]), (&json!("own name"), &json!(1)));
    assert_eq!((&listed(&deck, "1")[0]["gpus"], deck.sh("logs 1").ok().as_str()), (&json!(0.5), "123"));
    for (line, words) in [
        ("#GPUDECK --gpsu 2", "line 2: unexpected argument '--gpsu'"),
        ("#GPUDECK gpus 2", "line 2 has a word that belongs to no option"),
        ("#SBATCH --time=soon", "line 2: invalid value 'soon'"),
        ("#SBATCH --dependency=singleton", "line 2: --dependency=singleton can't be kept"),
    ] {
        deck.write("bad.sh", format!("#!/bin/sh\n{line}\n"));
        deck.sh("submit bad.sh").fails(2, words);
    }
}

#[test]
fn a_plain_script_runs_in_place_until_it_is_edited() {
    let deck = Deck::started(1, "");
    deck.write("plain.sh", "#!/bin/sh\necho $0\n");
    deck.sh("submit --wait ./plain.sh").ok();
    assert_eq!(deck.sh("logs 1").ok(), "./plain.sh");
    deck.sh("pause").ok();
    deck.sh("submit ./plain.sh").ok();
    deck.write("plain.sh", "#!/bin/sh\nexit 1\n");
    deck.sh("resume").ok();
    deck.sh("wait 2").ok();
    // After `--` it is a command like any other, which needs the right to be executed.
    deck.sh("submit --wait -- ./plain.sh").fails(1, "did not succeed");
    assert_eq!(deck.reaches("3.0", "failed")["exit_code"], 126);
}
