"""What `explain` found of the values that a program computes."""

from dataclasses import dataclass

from pydantic import BaseModel


class DifferingInstruction(BaseModel):
    name: str  # of its kernel or operator, at the commit that fails
    parent: str  # as it is printed there
    culprit: str
    difference: str
    same_inputs: bool  # whether both run the same operator on the same traced values
    all_values: bool  # False if only summaries of the outputs were compared


@dataclass(frozen=True)
class ValueFinding:
    text: str
    code: str = ""
    instruction: DifferingInstruction | None = None
