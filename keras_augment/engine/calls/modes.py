"""Decides whether a call augments."""

from keras_augment import arguments
from keras_augment.backend import Tensor, internals, is_tensorflow_graph, library_for


def is_training(
    images: Tensor, training: bool | None, place_in_model: int | None, *, by_model: bool = False
) -> bool:
    """Where nobody says, a direct call augments, and a model does so only in its train step.

    `by_model` is for torch.compile, under which the calling model is out of sight.
    """
    training = internals.inherited_training() if training is None else training
    if training is not None:
        return arguments.flag("training", training)
    of_models = internals.training_of_models()
    if place_in_model is None and not (by_model or of_models or internals.called_by_model()):
        return True
    if is_tensorflow_graph(images) and library_for(images).in_dataset(images):
        return not internals.called_by_network()
    if stated := [each for each in of_models if isinstance(each, bool)]:
        return stated[0]
    step = internals.train_step(library_for(images).is_traced(images))
    # A train step may call a functional model without `training` on purpose, as it does a teacher.
    return step is not None and (place_in_model is None or step.lacks_training)
