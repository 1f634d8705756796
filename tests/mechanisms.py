"""MuJoCo models for the tests, and logs that MuJoCo's own bindings make of them."""

import mujoco
import numpy as np
import pandas as pd

ARM = """
<mujoco>
  <option timestep="0.01" integrator="{integrator}"/>
  <default><joint axis="0 1 0" damping="0.05"/><geom size="0.02" contype="0"/></default>
  <worldbody>
    <body name="upper">
      <joint name="shoulder"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.3" mass="1"/>
      <body name="forearm" pos="0 0 -0.3">
        <joint name="elbow"/>
        <geom type="capsule" fromto="0 0 0 0 0 -0.3" mass="{mass}"/>
      </body>
    </body>
    <body name="dial" pos="1 0 0">
      <joint name="knob" damping="0"/>
      <geom size="0.1" mass="1"/>
    </body>
  </worldbody>
  <actuator>
    <motor name="motor" joint="shoulder" gear="{gear}"/>
  </actuator>
</mujoco>
"""
DIE = """
<mujoco>
  <option timestep="0.005"/>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 1" friction="0.01"/>
    <body name="die" pos="0 0 0.05">
      <freejoint/>
      <geom name="faces" type="box" size="0.1 0.08 0.05" friction="{friction}"/>
    </body>
    <body name="ball" pos="-1 0 0.5"><freejoint/><geom size="0.05"/></body>
  </worldbody>
</mujoco>
"""
TIME = np.arange(80) * 0.02
TORQUE = np.sin(5 * TIME) + 0.5 * np.sin(13 * TIME)


def arm(mass=0.5, gear=1.0, integrator="Euler"):
    return ARM.format(mass=mass, gear=gear, integrator=integrator)


def stepped(xml, time, controls=None, qpos=None, qvel=None):
    """`qpos[time, :]`. Each control holds until the next time."""
    model = mujoco.MjModel.from_xml_string(xml)
    data, found = mujoco.MjData(model), []
    data.qpos = data.qpos if qpos is None else qpos
    data.qvel = data.qvel if qvel is None else qvel
    for frame in range(len(time)):
        found.append(data.qpos.copy())
        data.ctrl = 0.0 if controls is None else controls[frame]
        mujoco.mj_step(model, data, round((time[1] - time[0]) / model.opt.timestep))
    return np.array(found)


def arm_log(xml, noise=0.002, seed=0):
    angles = stepped(xml, TIME, TORQUE)
    angles += noise * np.random.default_rng(seed).standard_normal(angles.shape)
    columns = ["time", "shoulder", "elbow", "knob", "motor"]
    return pd.DataFrame(np.c_[TIME, angles, TORQUE], columns=columns)
