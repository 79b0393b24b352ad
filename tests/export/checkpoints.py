"""Tiny checkpoints with random weights. PyTorch is imported only when one is written."""

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{index}" for index in range(59))]
ENCODER_SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 24,
}


def save_transformers_model(directory, architecture, **settings):
    """Save and return the model of class `architecture`, with `settings` in its configuration."""
    import torch
    import transformers

    torch.manual_seed(0)
    model_class = getattr(transformers, architecture)
    model = model_class(model_class.config_class(**settings)).eval()
    model.save_pretrained(directory)
    return model


def save_bert(directory, architecture, **settings):
    """Save and return a BERT model with a tokenizer that has only a vocab.txt."""
    sizes = ENCODER_SIZES | {"vocab_size": len(VOCABULARY), "max_position_embeddings": 32}
    model = save_transformers_model(directory, architecture, **sizes, **settings)
    (directory / "vocab.txt").write_text("\n".join(VOCABULARY))
    return model
