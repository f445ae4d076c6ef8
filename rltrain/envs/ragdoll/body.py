"""The humanoid's parts and joints. It faces along x, and angles count anticlockwise."""

import math
from typing import NamedTuple

import numpy as np
from Box2D import b2Body, b2RevoluteJoint, b2Vec2, b2World

from rltrain.base.spec import Array

DENSITY, ANGULAR_DAMPING, FRICTION = 106.2, 10.0, 1.0
LEAST_INERTIA = 0.1  # kg m²; the solver lets lighter parts swing far past their limits
OWN_PARTS = -1  # a Box2D group whose members pass through each other


class BodyPart(NamedTuple):
    """Places are those of the upright body with straight limbs, in metres."""

    name: str
    size: tuple[float, float]
    centre: tuple[float, float]
    parent: str = ""
    joint_height: float = 0
    degrees: tuple[float, float] = (0, 0)
    torque: float = 0  # the motor's largest, in N m


TRUNK = [
    BodyPart("chest", (0.25, 0.45), (0, 1.335)),
    BodyPart("pelvis", (0.25, 0.20), (0, 1.01), "chest", 1.11, (-5, 15), 22),
    BodyPart("neck", (0.10, 0.08), (0, 1.60), "chest", 1.56, (-3, 6), 4.4),
    BodyPart("head", (0.22, 0.22), (0, 1.75), "neck", 1.64),
]
LIMBS = [
    BodyPart("{} thigh", (0.18, 0.45), (0, 0.685), "pelvis", 0.91, (-10, 80), 880),
    BodyPart("{} shin", (0.13, 0.38), (0, 0.27), "{} thigh", 0.46, (-100, -2), 572),
    BodyPart("{} foot", (0.28, 0.08), (0.05, 0.04), "{} shin", 0.08, (-36, 30), 198),
    BodyPart("{} upper arm", (0.12, 0.34), (0, 1.33), "chest", 1.50, (-60, 125), 550),
    BodyPart("{} forearm", (0.10, 0.30), (0, 1.01), "{} upper arm", 1.16, (0, 85), 330),
    BodyPart("{} hand", (0.08, 0.18), (0, 0.77), "{} forearm", 0.86, (-35, 35), 198),
]
PARTS = TRUNK + [
    part._replace(name=part.name.format(side), parent=part.parent.format(side))
    for side in ("left", "right")
    for part in LIMBS
]
MOTORS = [part for part in PARTS if part.torque]
LOW, HIGH = np.radians([part.degrees for part in MOTORS]).T


class Humanoid:
    """It stands at x = 0 with its joints at `angles`, and its lowest corner at y = 0."""

    def __init__(self, world: b2World, angles: Array) -> None:
        self.bodies: dict[str, b2Body] = {}
        self.motors: list[b2RevoluteJoint] = []
        self.joints: list[b2RevoluteJoint] = []
        bends = dict(zip(MOTORS, angles.tolist(), strict=True))
        for part in PARTS:
            body = self.bodies[part.name] = _box(world, part)
            if part.parent:
                self._attach(world, body, part, bends.get(part, 0))
        lowest = min(y for body in self.bodies.values() for _, y in corners(body))
        for body in self.bodies.values():
            body.position -= (0, lowest)

    def drive(self, speeds: Array) -> None:
        for motor, speed in zip(self.motors, speeds.tolist(), strict=True):
            motor.motorSpeed = speed

    def bends(self) -> Array:
        """Each motor's angle, from -1 at its lower limit to 1 at its upper."""
        return (2 * np.array([motor.angle for motor in self.motors]) - LOW - HIGH) / (HIGH - LOW)

    def _attach(self, world: b2World, body: b2Body, part: BodyPart, bend: float) -> None:
        parent, anchor = self.bodies[part.parent], b2Vec2(0, part.joint_height)
        on_parent = anchor - next(each.centre for each in PARTS if each.name == part.parent)
        on_child = anchor - part.centre
        body.angle = parent.angle + bend
        body.position += parent.GetWorldPoint(on_parent) - body.GetWorldPoint(on_child)
        low, high = map(math.radians, part.degrees)
        joint = world.CreateRevoluteJoint(
            **{"bodyA": parent, "bodyB": body, "localAnchorA": on_parent, "localAnchorB": on_child},
            **{"referenceAngle": 0, "enableLimit": True, "lowerAngle": low, "upperAngle": high},
            **{"enableMotor": bool(part.torque), "maxMotorTorque": part.torque},
        )
        self.joints.append(joint)
        if part.torque:
            self.motors.append(joint)


def corners(body: b2Body) -> list[tuple[float, float]]:
    return [tuple(body.GetWorldPoint(vertex)) for vertex in body.fixtures[0].shape.vertices]


def _box(world: b2World, part: BodyPart) -> b2Body:
    body = world.CreateDynamicBody(position=part.centre, angularDamping=ANGULAR_DAMPING, allowSleep=False)
    half = (part.size[0] / 2, part.size[1] / 2)
    body.CreatePolygonFixture(box=half, density=DENSITY, friction=FRICTION, groupIndex=OWN_PARTS)
    body.inertia = max(body.inertia, LEAST_INERTIA)
    return body
