from vllm_fork.system.redaction import public_url, redacted, secrets_in


def test_secrets_are_found_by_the_names_of_flags_and_variables():
    argv = ["serve", "model", "--api_key", "first", "second", "--hf-token=third", "--tokenizer", "words"]
    environment = {"HF_TOKEN": "fourth", "DB_PASSWORD": "fifth", "FOO_KEY": "1", "MONKEY": "business"}
    assert secrets_in(argv, environment) == {"first", "second", "third", "fourth", "fifth"}


def test_whole_words_and_logins_are_masked():
    text = "test tests https://me:p@ss@host/a in /home/me/x"
    assert redacted(text, ["test", ""], {"/home/me": "~"}) == "*** tests https://***@host/a in ~/x"


def test_a_url_is_shown_without_its_login_and_signature():
    assert public_url("https://me:p#ss@host/a?signature=1") == "https://host/a"
