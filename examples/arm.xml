<mujoco model="arm">
  <option timestep="0.01"/>
  <worldbody>
    <body name="forearm">
      <joint name="elbow" axis="0 1 0" damping="0.02"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.4" size="0.02"/>
    </body>
  </worldbody>
  <actuator>
    <motor name="motor" joint="elbow"/>
  </actuator>
</mujoco>
