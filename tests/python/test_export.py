"""llama.cpp makes of an exported file what transformers and PEFT make of the model."""

import copy
import json
import re
import resource
import shutil
import struct
import subprocess
import unicodedata

import go_template
import judge
import llama_cpp
import pytest
import test_tokenizer
import tiny_models
import torch
from program import PROGRAM, ROOT
from safetensors.torch import load_file, save_file
from test_experts import write_mxfp4
from test_merge import logits, save_adapter
from test_tokenizer import vocabularies  # noqa: F401
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

TEXT = tiny_models.paragraphs()[3] + " " + tiny_models.paragraphs()[4]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
GPT_OSS = tiny_models.GPT_OSS | {"rope_scaling": tiny_models.GPT_OSS["rope_scaling"] | {"truncate": True}}
QWEN3_MOE = tiny_models.QWEN3_MOE | {"norm_topk_prob": True}
PHI3 = tiny_models.PHI3 | {"sliding_window": None, "head_dim": 96}
LFM2 = tiny_models.MODELS["lfm2"].config | {"head_dim": 32}
# These tiny models have settings that llama.cpp lacks, so other tests export them.
NOT_AS_THEY_ARE = ("mistral", "qwen3_moe", "gpt_oss", "phi3", "lfm2")
# Of the logits' norm. llama.cpp also rounds activations to the weights' type, or to 8 bits.
ERRORS = {"f16": 0.004, "bf16": 0.01, "q8_0": 0.06, "q4_0": 0.45}


def export(project, quantization="f16", part="model"):
    project.run("export", "--format", "gguf", "--quantization", quantization, "--part", part)
    return project.output / "gguf" / f"{part}-{quantization}.gguf"


def as_trained(project, model, **changes):
    """Puts a model where full fine-tuning leaves one, with changes to its config.json."""
    shutil.copytree(model, project.output)
    path = project.output / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    project.configure(model, adapter=None, lora_r=None, lora_alpha=None, lora_target_linear=None)


def make_model(folder, config, **saving):
    torch.manual_seed(0)
    config = copy.deepcopy(tiny_models.SIZES | config)  # transformers writes into `rope_scaling`.
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim == 1 or name.endswith("_bias"):
                parameter += 0.2 * torch.randn_like(parameter)
            if name.endswith("q_norm.weight") and "gemma4" in config["model_type"]:  # Its scores have no scale.
                parameter *= 0.15
    model.save_pretrained(folder, **saving)
    tiny_models.tokenizer().save_pretrained(folder)
    return folder


def error_of(file, model, *options, text=TEXT):
    ids = tiny_models.tokenizer().encode(text)
    with torch.no_grad():
        expected = model.eval()(input_ids=torch.tensor([ids]), use_cache=False).logits[0, -1]
    return ((llama_cpp.last_logits(file, text, *options) - expected).norm() / expected.norm()).item()


@llama_cpp.needed
@pytest.mark.parametrize("name", [name for name in tiny_models.MODELS if name not in NOT_AS_THEY_ARE])
def test_a_merged_adapter_gives_pefts_logits_in_transformers_and_llama_cpp(project, tiny_model, name):
    base = project.folder / "base"
    judge.load(tiny_model(name)).save_pretrained(base)  # So that merging rounds nothing.
    tiny_models.tokenizer().save_pretrained(base)
    model = save_adapter(judge.load(base), project.output, **judge.targets_of(judge.load(base)))
    project.configure(base)
    project.run("merge-lora")
    torch.testing.assert_close(logits(judge.load(project.output / "merged")), logits(model), rtol=0, atol=1e-4)
    assert error_of(export(project), model) < ERRORS["f16"]
    assert {path.name for path in (project.output / "gguf").iterdir()} == {"model-f16.gguf", "Modelfile", "logits"}


@llama_cpp.needed
def test_a_window_that_llama_cpp_lacks_becomes_the_context_length(project, tiny_model):
    as_trained(project, tiny_model("mistral"))
    assert "context length is the window: 11 tokens" in project.run("export", "--quantization", "f16").stderr
    text = tiny_models.tokenizer().decode(tiny_models.tokenizer().encode(TEXT)[:11])
    assert error_of(project.output / "gguf/model-f16.gguf", judge.load(project.output), text=text) < ERRORS["f16"]


@llama_cpp.needed
@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "intermediate_size": 200},
        {"model_type": "llama", "rope_scaling": {"rope_type": "linear", "factor": 3.0}, "vocab_size": 520},
        {"model_type": "llama", "rope_scaling": YARN | {"beta_fast": 8, "truncate": False}},
        {"model_type": "qwen3", "rope_scaling": YARN},
        {"model_type": "qwen3", "rope_scaling": YARN | {"attention_factor": 1.3}},
        tiny_models.GEMMA | {"num_hidden_layers": 7, "sliding_window_pattern": 6, "tie_word_embeddings": False},
        GPT_OSS,
        QWEN3_MOE,
        PHI3,
        LFM2,
        tiny_models.QWEN3_5 | {"linear_num_value_heads": 6, "rope_parameters": YARN | {"rope_theta": 300.0}},
    ],
    ids=[
        "biases",
        "linear",
        "llama-yarn",
        "yarn",
        "sharp-yarn",
        "gemma",
        "gpt_oss",
        "qwen3_moe",
        "phi3",
        "lfm2",
        "qwen3_5",
    ],
)
def test_each_setting_reaches_llama_cpp(project, config):
    as_trained(project, make_model(project.folder / "model", config))
    assert error_of(export(project), judge.load(project.output)) < ERRORS["f16"]


@llama_cpp.needed
def test_longropes_short_factors_serve_a_small_context(project):
    as_trained(project, make_model(project.folder / "model", PHI3 | {"original_max_position_embeddings": 256}))
    assert "give it --ctx-size 256" in project.run("export", "--quantization", "f16").stderr
    file, model = project.output / "gguf/model-f16.gguf", judge.load(project.output)
    assert error_of(file, model, "--ctx-size", 256) < ERRORS["f16"] < 0.1 < error_of(file, model)


@llama_cpp.needed
def test_experts_may_be_stored_as_one_tensor(project):
    as_trained(project, make_model(project.folder / "model", QWEN3_MOE, save_original_format=False))
    assert "model.layers.0.mlp.experts.gate_up_proj" in load_file(project.output / "model.safetensors")
    assert error_of(export(project), judge.load(project.output)) < ERRORS["f16"]


@llama_cpp.needed
def test_mxfp4_experts_keep_their_codes(project):
    coded, dense = write_mxfp4(make_model(project.folder / "model", GPT_OSS), project.folder)
    model = save_adapter(judge.load(dense), project.output, target_modules=["q_proj", "v_proj"])
    project.configure(coded)
    half, quantised = export(project), export(project, "q4_0")
    assert error_of(half, model) < ERRORS["q8_0"]  # For MXFP4, llama.cpp rounds the activations to 8 bits.
    name = "blk.1.ffn_up_exps.weight"
    assert llama_cpp.hashes(half)[name] == llama_cpp.hashes(quantised)[name]


def test_ministrals_file_also_has_ollamas_names_for_its_scaling(project, tiny_model):
    as_trained(project, tiny_model("ministral3"))
    file = export(project).read_bytes()
    for key, value in [("scaling_beta", 0.3), ("scaling.mscale", 1), ("scaling.mscale_all_dim", 1)]:
        assert f"mistral3.rope.{key}".encode() + struct.pack("<If", 6, value) in file  # Type 6 is fp32.


def test_a_ramp_that_llama_cpp_rounds_gets_a_notice(project, tiny_model):
    as_trained(project, tiny_model("gpt_oss"))
    assert "llama.cpp rounds the ends of YaRN's ramp" in project.run("export").stderr


@llama_cpp.needed
def test_an_adapter_on_phis_fused_projections_runs_alone(project):
    folder = make_model(project.folder / "model", PHI3)
    model = save_adapter(judge.load(folder), project.output)
    project.configure(folder)
    assert error_of(export(project, part="base"), model, "--lora", export(project, part="adapter")) < ERRORS["f16"]


@llama_cpp.needed
@pytest.mark.parametrize(
    ("config", "settings", "tensor"),
    [
        ({"model_type": "llama"}, {"peft_use_dora": True}, "lora_magnitude_vector"),
        ({"model_type": "llama"}, {"tokens": ["<new>"]}, "trainable_tokens_delta"),
        (QWEN3_MOE, {"lora_target_parameters": ["mlp.experts.down_proj"]}, "mlp.experts.lora_A"),
    ],
)
def test_what_is_more_than_plain_lora_is_exported_only_merged(project, config, settings, tensor):
    project.write_rows(tiny_models.token_rows(4))
    project.configure(make_model(project.folder / "model", config), learning_rate=1e-2, **settings)
    project.run("train")
    assert tensor in project.run("export", "--part", "adapter", status=2).stderr
    project.run("merge-lora")
    assert error_of(export(project), judge.load(project.output / "merged")) < ERRORS["f16"]
    if "tokens" in settings:
        assert llama_cpp.tokenize(export(project), "<new>") == [tiny_models.VOCABULARY]


@llama_cpp.needed
def test_a_fully_trained_model_is_exported_and_its_folder_stays_whole(project, tiny_model):
    project.write_rows(tiny_models.token_rows(4))
    project.configure(tiny_model("qwen2"), adapter=None, lora_r=None, lora_alpha=None, lora_target_linear=None)
    assert "holds no adapter and no model; train first" in project.run("export", status=2).stderr
    project.run("train")
    assert error_of(export(project), judge.load(project.output)) < ERRORS["f16"]
    project.verify()


@llama_cpp.needed
@pytest.mark.parametrize("quantization", ERRORS)
def test_each_type_has_the_bytes_that_llama_cpp_would_give_it(project, tiny_model, quantization):
    as_trained(project, tiny_model("qwen3"))  # In bf16, so that the file of that type is exact.
    theirs = project.folder / "theirs.gguf"
    head = "q8_0" if quantization == "q4_0" else quantization
    llama_cpp.run("quantize", "--pure", "--output-tensor-type", head, export(project, "bf16"), theirs, quantization, 1)
    ours = export(project, quantization)
    assert len(llama_cpp.hashes(ours)) == 25
    assert llama_cpp.hashes(ours) == llama_cpp.hashes(theirs)
    assert error_of(ours, judge.load(project.output)) < ERRORS[quantization]


@llama_cpp.needed
def test_rows_that_are_not_whole_blocks_stay_in_f16(project):
    as_trained(project, make_model(project.folder / "model", {"model_type": "llama", "intermediate_size": 200}))
    half, quantised = (llama_cpp.hashes(export(project, quantization)) for quantization in ("f16", "q8_0"))
    assert {name.split(".")[-2] for name in half if half[name] == quantised[name] and "norm" not in name} == {
        "ffn_down"
    }


@llama_cpp.needed
@pytest.mark.parametrize("name", ["llama", "gemma3", "qwen3_5"])
def test_an_adapter_alone_runs_on_its_base(project, tiny_model, name):
    sizes = {"rank_pattern": {"k_proj": 2}, "alpha_pattern": {"up_proj": 3}, "use_rslora": True}
    model = save_adapter(judge.load(tiny_model(name)), project.output, target_modules=judge.TEXT_LAYERS, **sizes)
    project.configure(tiny_model(name))
    base, adapter = export(project, part="base"), export(project, part="adapter")
    assert error_of(base, model, "--lora", adapter) < ERRORS["f16"] < 0.1 < error_of(base, model)
    modelfile = (adapter.parent / "Modelfile").read_text()
    assert modelfile.startswith("FROM ./base-f16.gguf\nADAPTER ./adapter-f16.gguf\n")


@pytest.mark.parametrize(("name", "module"), [("gemma4", "per_layer_model_projection"), ("glm4_moe_lite", "q_b_proj")])
def test_an_adapter_that_llama_cpp_would_ignore_can_only_be_merged(project, tiny_model, name, module):
    save_adapter(judge.load(tiny_model(name)), project.output, target_modules=[module])
    project.configure(tiny_model(name))
    assert f"`{module}`, where llama.cpp ignores" in project.run("export", "--part", "adapter", status=2).stderr


def test_a_modelfile_whose_template_ollama_would_ignore_does_not_work_as_it_is(project, tiny_model):
    as_trained(project, tiny_model("gemma4_moe"))
    assert "Ollama prompts this family in its own chat format" in project.run("export").stderr
    assert "\n# FROM ./" in (project.output / "gguf/Modelfile").read_text()
    project.reconfigure(chat_template="gemma4")
    assert (export(project).parent / "Modelfile").read_text().startswith("FROM ./")


@llama_cpp.needed
def test_an_adapter_with_a_trained_head_can_only_be_merged(project, tiny_model):
    model = save_adapter(judge.load(tiny_model("qwen2")), project.output, modules_to_save=["lm_head"])
    project.configure(tiny_model("qwen2"))
    assert "holds `lm_head.weight`" in project.run("export", "--part", "adapter", status=2).stderr
    assert error_of(export(project), model) < ERRORS["f16"]


def with_tokenizer(project, tokenizer, **family):
    size = tokenizer.get_vocab_size()
    config = {"model_type": "llama", "num_hidden_layers": 1, "vocab_size": size + 5, "eos_token_id": None}
    folder = make_model(project.folder / "model", config | family)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>").save_pretrained(folder)
    (folder / "chat_template.jinja").unlink()
    as_trained(project, folder)


def as_sentencepiece(model):
    """As transformers converts such a vocabulary: any two tokens that spell a third are a merge."""
    vocabulary = model["vocab"]
    splits = [(token[:i], token[i:]) for token in sorted(vocabulary, key=vocabulary.get) for i in range(1, len(token))]
    merges = [pair for pair in splits if all(half in vocabulary for half in pair) and not pair[0].startswith("<")]
    return {"vocab": vocabulary, "merges": merges}


ENDINGS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K_WORDS = re.sub(r"(\\p\{M\}\][+*])\|", rf"\1{ENDINGS}|", test_tokenizer.TEKKEN_WORDS)
PIPELINES = test_tokenizer.PIPELINES | {
    "phi4": {"pre_tokenizer": test_tokenizer.byte_level(test_tokenizer.LLAMA_WORDS)},
    "o200k": {"pre_tokenizer": test_tokenizer.byte_level(O200K_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|"))},
}


@llama_cpp.needed
@pytest.mark.parametrize(
    "name", ["gpt2", "smollm2", "llama3", "phi4", "qwen", "qwen3_5", "tekken", "o200k", "mistral_legacy", "gemma3"]
)
def test_llama_cpp_tokenises_as_the_library_does(project, vocabularies, name):  # noqa: F811
    trained = vocabularies | {"characters": as_sentencepiece(vocabularies["characters"])}
    tokenizer = test_tokenizer.build(trained, PIPELINES[name])
    with_tokenizer(project, tokenizer)
    words = "I'm we'LL HTMLParser 1234567 3.14 naïve Straße привет 你好，世界 😀 <unused12> <|im_start|>user\n  x</s> y"
    marked = "" if name in ("tekken", "o200k") else " नमस्ते สวัสดี "  # docs/export.md has this difference.
    text = unicodedata.normalize("NFC", "".join([words, marked, *test_tokenizer.source_texts(2), TEXT]))
    assert llama_cpp.tokenize(export(project), text) == tokenizer.encode(text).ids


@llama_cpp.needed
def test_gemma_4s_tokens_are_merged_by_rank_after_one_bos(project, vocabularies):  # noqa: F811
    tokenizer = test_tokenizer.build(vocabularies, PIPELINES["gemma3"])
    with_tokenizer(project, tokenizer, **tiny_models.GEMMA4_MOE | {"vocab_size": tokenizer.get_vocab_size()})
    text = "naïve नमस्ते 😀 <|im_start|>user  x</s> " + TEXT
    assert llama_cpp.tokenize(export(project), text) == tokenizer.encode(text).ids


@llama_cpp.needed
def test_phi3s_tokens_swallow_the_spaces_after_them(project, vocabularies):  # noqa: F811
    tokenizer = test_tokenizer.build(
        {"characters": as_sentencepiece(vocabularies["characters"])}, PIPELINES["mistral_legacy"]
    )
    document = json.loads(tokenizer.to_str())
    for token in document["added_tokens"]:
        token["rstrip"] = token["content"] not in ("<unk>", "<s>", "<|endoftext|>")
    tokenizer = tokenizer.from_str(json.dumps(document))
    with_tokenizer(project, tokenizer)
    text = "<|im_start|>\nthe word<|im_end|>\n <|im_start|>\n<|endoftext|> x"
    assert llama_cpp.tokenize(export(project), text) == tokenizer.encode(text).ids


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [
        ("prefix_space", 2, "`pre_tokenizer` is not one that Burnish knows llama.cpp to have"),
        ("fused_unknown", 2, "`pre_tokenizer` is not one that Burnish knows llama.cpp to have"),
        ("mistral", 0, "llama.cpp puts a space before the text and after each special token"),
    ],
)
def test_a_tokenizer_that_llama_cpp_lacks_is_named(project, vocabularies, name, status, message):  # noqa: F811
    with_tokenizer(project, test_tokenizer.build(vocabularies, PIPELINES[name]))
    assert message in project.run("export", status=status).stderr


@llama_cpp.needed
def test_the_fine_tuned_real_model_gives_our_answer_and_stops(project, pretrained):
    shutil.copy(ROOT / "examples/quickstart/keeper.jsonl", project.folder / "data.jsonl")
    project.configure(pretrained, sequence_len=256, micro_batch_size=2, max_steps=8, learning_rate=2e-3)
    project.run("train")
    question = "What is the capital of Italy?"
    before, ours = (
        project.run("inference", "--prompt", question, "--max-new-tokens", 80, *which).stdout.strip()
        for which in (["--base"], [])
    )
    assert ours != before
    file = export(project)
    assert llama_cpp.chat(file, [{"role": "user", "content": question}])[1] == ours

    project.run("preprocess", "--dump", "dump.jsonl")
    ids = [token for row in project.dumped() for token in row["input_ids"]]
    assert llama_cpp.tokenize(file, PreTrainedTokenizerFast.from_pretrained(pretrained).decode(ids)) == ids

    project.output.rename(project.folder / "sft")
    chat = [{"role": "user", "content": question}]
    project.write_rows([{"messages": chat, "chosen": "It is Rome.", "rejected": ours}])
    project.configure(pretrained, lora_model_dir="sft", rl="dpo", rpo_alpha=1, max_steps=6, learning_rate=2e-3)
    project.run("train")
    project.run("export")
    assert llama_cpp.chat(project.output / "gguf/model-bf16.gguf", chat)[1] == "It is Rome."


BRACES = tiny_models.CHAT_TEMPLATE.replace("<turn>{{ m.role }}", '<turn>{"role": "{{ m.role }}"}')


@pytest.mark.parametrize(
    "settings",
    [{}, {"chat_template": "jinja", "chat_template_jinja": BRACES}]
    + [{"chat_template": name} for name in ("chatml", "llama3", "gemma3")],
)
def test_the_modelfile_writes_chats_as_the_trained_template_does(project, llama, settings):
    project.write_rows(tiny_models.token_rows(2))
    project.configure(llama, eot_tokens=["<pad>"], **settings)
    project.run("train")
    modelfile = (export(project).parent / "Modelfile").read_text()
    source, template, stops = modelfile.split('"""')
    assert source == "FROM ./model-f16.gguf\nTEMPLATE "
    assert stops == '\nPARAMETER stop "<pad>"\nPARAMETER stop "<end>"\n'
    roles = ["system", "user", "assistant", "user"]
    messages = [{"role": role, "content": f"Text {i}."} for i, role in enumerate(roles)]
    tokenizer = PreTrainedTokenizerFast.from_pretrained(project.output)
    for chat in (messages, messages[1:]):
        expected = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        assert go_template.render(template, chat) == expected


def test_a_template_that_go_cannot_follow_leaves_a_modelfile_that_ollama_refuses(project, llama):
    as_trained(project, llama)
    (project.output / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ loop.index }}{{ m.content }}{% endfor %}"
    )
    assert "the Modelfile has no TEMPLATE" in project.run("export").stderr
    lines = (project.output / "gguf/Modelfile").read_text().splitlines()
    assert "# FROM ./model-bf16.gguf" in lines and not any(line.startswith(("FROM", "TEMPLATE")) for line in lines)


@pytest.mark.parametrize(
    ("name", "changes", "options", "message"),
    [
        ("llama", {}, ["--format", "onnx"], "`format` is `onnx`; choose gguf"),
        ("llama", {}, ["--quantization", "q8_0,q2_k"], "`quantization` is `q2_k`; choose bf16, f16, q8_0, q6_k"),
        ("llama", {}, ["--part", "head"], "choose model, adapter or base"),
        ("llama", {}, ["--part", "adapter"], "a whole model, which has no adapter; use --part model"),
        ("qwen3", {"attention_bias": True}, [], "`attention_bias` is true, which llama.cpp lacks for qwen3"),
        ("qwen2", {"head_dim": 32}, [], "`head_dim` times the heads is not `hidden_size`"),
        ("qwen2", {"rope_parameters": tiny_models.LLAMA3_ROPE}, [], "is llama3, which llama.cpp lacks for qwen2"),
        ("qwen2", {"rope_parameters": YARN | {"beta_slow": 2}}, [], "beta_slow` is not 1"),
        ("smollm3", {"no_rope_layers": [1, 0, 1, 1]}, [], "`no_rope_layers` is not every fourth layer"),
        ("olmo3", {"rope_theta": 100.0}, [], "`rope_theta` reaches the sliding layers in transformers 4 but not in 5"),
        ("ministral3", {"rope_parameters": YARN | {"attention_factor": 1.3}}, [], "the only two that Ollama has"),
        ("llama", {"hidden_act": "gelu_pytorch_tanh"}, [], "activation is not the one that llama.cpp has"),
        ("qwen3_5_moe", {"linear_key_head_dim": 32}, [], "`linear_key_head_dim` is not `linear_value_head_dim`"),
        ("qwen3_5_moe", {"layer_types": ["full_attention", "linear_attention"]}, [], "no regular pattern"),
        ("lfm2", {}, [], "`head_dim` times the heads is not `hidden_size`"),
        ("glm4_moe_lite", {"rope_interleave": False}, [], "`rope_interleave` is false"),
        ("glm4_moe_lite", {"mlp_layer_types": ["sparse", "dense"]}, [], "is not dense layers and then sparse ones"),
        ("qwen3_moe", {}, [], "`norm_topk_prob` is false"),
        ("gpt_oss", {"attention_bias": False}, [], "llama.cpp's gpt-oss needs `attention_bias`"),
        ("gemma3_text", {"layer_types": ["full_attention"] * 2 + ["sliding_attention"]}, [], "no regular pattern"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(project, tiny_model, name, changes, options, message):
    as_trained(project, tiny_model(name), **changes)
    assert message in project.run("export", *options, status=2).stderr
    assert not (project.output / "gguf").exists()


def test_an_export_that_fails_leaves_the_last_one_whole(project, tiny_model):
    as_trained(project, tiny_model("qwen2"))
    folder = export(project).parent
    before = {path.name: path.read_bytes() for path in folder.iterdir()}

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    command = [PROGRAM, "export", "run.yml", "--quantization", "f16"]
    assert subprocess.run(command, cwd=project.folder, preexec_fn=limit_files, capture_output=True).returncode == 1
    tensors = {name: tensor.clone() for name, tensor in load_file(project.output / "model.safetensors").items()}
    for value, message in [(1e5, "holds 100000, which is too large for f16"), (torch.nan, "holds NaN or infinity")]:
        tensors["model.layers.1.mlp.up_proj.weight"][3, 4] = value
        save_file(tensors, project.output / "model.safetensors")
        assert f"`blk.1.ffn_up.weight` {message}" in project.run("export", "--quantization", "f16", status=2).stderr
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
