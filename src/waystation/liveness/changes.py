"""A change of liveness is stored as a record of a hidden type, and so is repaired and forwarded."""

from waystation.profile import Decoded, Frame, Profile, Reading


class LivenessProfile(Profile):
    def decode(self, frame: Frame) -> Decoded:
        return Decoded([Reading("liveness", {"liveness": frame.payload.decode()})])
