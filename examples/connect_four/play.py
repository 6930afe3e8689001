"""Connect Four in a terminal against policy.onnx. It needs only onnxruntime and NumPy."""

from pathlib import Path

import numpy as np
from policy import Policy

EMPTY, YOU, POLICY = ".", "X", "O"


def has_four(discs: np.ndarray) -> bool:
    cells = {(row, column) for row, column in np.argwhere(discs)}
    return any(
        all((row + i * up, column + i * right) in cells for i in range(4))
        for row, column in cells
        for up, right in ((0, 1), (1, 0), (1, 1), (1, -1))
    )


def ask(board: np.ndarray) -> int:
    legal = [str(column + 1) for column in np.flatnonzero(board[-1] == EMPTY)]
    while (answer := input(f"Your column ({' '.join(legal)}): ").strip()) not in legal:
        pass
    return int(answer) - 1


def play(policy: Policy) -> str:
    board = np.full((6, 7), EMPTY)  # Row 0 is the bottom.
    for player in [YOU, POLICY] * 21:
        if player == YOU:
            column = ask(board)
        else:
            planes = [board == YOU, board == POLICY, board == EMPTY]
            column = policy.act(observation=planes, action_mask=board[-1] == EMPTY)["action"]
        board[np.argmax(board[:, column] == EMPTY), column] = player
        print("", *(" ".join(row) for row in board[::-1]), "1 2 3 4 5 6 7", sep="\n")
        if has_four(board == player):
            return "You win." if player == YOU else "The policy wins."
    return "A draw."


if __name__ == "__main__":
    print(play(Policy(Path(__file__).with_name("policy.onnx"))))
